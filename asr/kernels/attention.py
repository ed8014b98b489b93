"""Attention over a packed batch: frame t reads the keys context_start[t] <= s < chunk_end[t]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


@dataclass(frozen=True)
class DensePlan:
    """Each utterance's frame count n and its [n, n] mask, or None for full context."""

    lengths: list[int]
    masks: list[Tensor | None]


Plan = DensePlan


def dense_plan(
    context_start: Tensor | None, chunk_end: Tensor | None, lengths: Sequence[int]
) -> DensePlan:
    """Plan attention utterance by utterance. Bounds are int32 [T], or None for full context."""
    lengths = [length for length in lengths if length] or [0]
    if context_start is None or chunk_end is None:
        return DensePlan(lengths, [None] * len(lengths))
    masks: list[Tensor | None] = []
    for length, end in zip(lengths, accumulate(lengths), strict=True):
        keys = torch.arange(end - length, end, dtype=torch.int32, device=chunk_end.device)
        queries = slice(end - length, end)
        masks.append((context_start[queries, None] <= keys) & (keys < chunk_end[queries, None]))
    return DensePlan(lengths, masks)


def attend(q: Tensor, k: Tensor, v: Tensor, plan: Plan) -> Tensor:
    """Scaled dot-product attention. q, k, v and the result are [T, heads, head_size]."""
    utterances = zip(
        *(x[None].transpose(1, 2).split(plan.lengths, 2) for x in (q, k, v)), strict=True
    )
    outputs = [
        scaled_dot_product_attention(*qkv, mask).transpose(1, 2)
        for qkv, mask in zip(utterances, plan.masks, strict=True)
    ]
    return torch.cat(outputs, 1).squeeze(0)
