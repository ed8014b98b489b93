# A Transformer LM for a small corpus's transcripts. It trains on a CPU.
transformer: true
model: {layers: 2, width: 128, heads: 4, feed_forward: 512, dropout: 0.1}
optim: {epochs: 20, update_tokens: 1000, lr: 0.002, warmup_steps: 20}
