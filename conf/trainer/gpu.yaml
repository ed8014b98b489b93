# One GPU of any size: the batch is fitted to its memory.
accelerator: cuda
batch_seconds: auto
batch_tokens: auto
