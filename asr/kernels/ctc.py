"""The CTC loss of a packed batch.

On a GPU, PyTorch's own loss wants padded log-probabilities and waits for the device to copy the
lengths. The Triton kernel reads the pack as it is, and takes its lengths from device memory.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Transcripts(NamedTuple):
    """A pack's utterances in order, as int64. Each has at least one frame."""

    tokens: Tensor  # [utterances, the most tokens or more]
    token_counts: Tensor  # [utterances]
    frame_counts: Tensor  # [utterances]; any further frames of the pack are padding


def ctc_losses(log_probs: Tensor, transcripts: Transcripts, blank: int) -> Tensor:
    """Compute `plain_ctc_losses` with the fastest kernel for the device.

    The two gradients agree once they have passed back through the log-softmax.
    """
    if not log_probs.is_cuda:
        return plain_ctc_losses(log_probs, transcripts, blank)
    from asr.kernels.ctc_triton import PackedCtc

    return PackedCtc.apply(log_probs, transcripts, blank)


def plain_ctc_losses(log_probs: Tensor, transcripts: Transcripts, blank: int) -> Tensor:
    """Each transcript's negative log-probability [utterances], given [frames, vocabulary]."""
    frame_counts = transcripts.frame_counts.tolist()
    *utterances, _ = log_probs.split([*frame_counts, len(log_probs) - sum(frame_counts)])
    losses = [
        functional.ctc_loss(scores, tokens[:token_count], frame_count, token_count, blank, "sum")
        for scores, tokens, token_count, frame_count in zip(utterances, *transcripts, strict=True)
    ]
    return torch.stack(losses)
