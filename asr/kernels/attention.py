"""Attention over a packed batch: frame t reads the keys context_start[t] <= s < chunk_end[t].

Both bounds are int32 [T], never decrease, stay inside t's utterance and include t itself. A plan
is made from them once per batch and serves every layer.

FlexAttention is imported where it is used, because it loads the compiler, which takes seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

BLOCK_FRAMES = 128
MIN_SPARSE_HEAD_SIZE = 16

# PyTorch prefers cuDNN on recent GPUs, but cuDNN compiles a kernel for every new shape.
DENSE_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class DensePlan:
    """Each utterance's frame count n, and its [n, n] mask or None for full context."""

    lengths: list[int]
    masks: list[Tensor | None]


@dataclass(frozen=True)
class SparsePlan:
    """The blocks of the [T, T] scores that FlexAttention has to compute."""

    block_mask: "BlockMask"
    tensors: tuple[Tensor, ...]  # all that the mask reads; overwriting them changes the plan


Plan = DensePlan | SparsePlan


def dense_plan(
    context_start: Tensor | None, chunk_end: Tensor | None, lengths: Sequence[int]
) -> DensePlan:
    """Plan attention one utterance at a time, for the CPU and for uncompiled use on a GPU.

    `lengths` are the utterances' frame counts. For full context, pass None for both bounds.
    """
    lengths = [length for length in lengths if length] or [0]
    if context_start is None and chunk_end is None:
        return DensePlan(lengths, [None] * len(lengths))
    assert context_start is not None and chunk_end is not None, "pass both bounds or neither"
    masks: list[Tensor | None] = []
    for length, end in zip(lengths, accumulate(lengths), strict=True):
        keys = torch.arange(end - length, end, dtype=torch.int32, device=chunk_end.device)
        queries = slice(end - length, end)
        masks.append((context_start[queries, None] <= keys) & (keys < chunk_end[queries, None]))
    return DensePlan(lengths, masks)


def sparse_plan(context_start: Tensor, chunk_end: Tensor) -> SparsePlan:
    """Plan block-sparse attention, for compiled use on a GPU.

    T is a multiple of BLOCK_FRAMES, and heads are at least MIN_SPARSE_HEAD_SIZE wide. The plan's
    shapes depend on T alone, and making it never waits for the device.
    """
    from torch.nn.attention.flex_attention import BlockMask

    frames = len(chunk_end)
    if frames % BLOCK_FRAMES:
        raise ValueError(f"a sparse plan needs a multiple of {BLOCK_FRAMES} frames, not {frames}")

    def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (context_start[query] <= key) & (key < chunk_end[query])

    # The bounds never decrease, so a block's first and last queries hold its extremes.
    starts, ends = context_start.view(-1, BLOCK_FRAMES), chunk_end.view(-1, BLOCK_FRAMES)
    key_start = torch.arange(0, frames, BLOCK_FRAMES, dtype=torch.int32, device=chunk_end.device)
    key_end = key_start + BLOCK_FRAMES
    full = (starts[:, -1:] <= key_start) & (key_end <= ends[:, :1])
    partial = (starts[:, :1] < key_end) & (key_start < ends[:, -1:]) & ~full
    lists = (
        *_block_lists(partial),
        *_block_lists(full),
        *_block_lists(partial.T),  # The backward pass also walks from keys to queries.
        *_block_lists(full.T),
    )
    block_mask = BlockMask(
        (frames, frames), *lists, BLOCK_SIZE=(BLOCK_FRAMES, BLOCK_FRAMES), mask_mod=visible
    )
    return SparsePlan(block_mask, (context_start, chunk_end, *lists))


def _block_lists(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Turn bool [N, N] into each row's count [1, 1, N] and columns [1, 1, N, N], set ones first."""
    flags = blocks[None, None].int().contiguous()  # FlexAttention ignores the last stride.
    return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()


def attend(q: Tensor, k: Tensor, v: Tensor, plan: Plan) -> Tensor:
    """Scaled dot-product attention. q, k, v and the result are [T, heads, head_size]."""
    q, k, v = (x[None].transpose(1, 2) for x in (q, k, v))
    if isinstance(plan, SparsePlan):
        return _attend_sparse(q, k, v, plan).squeeze(0).transpose(0, 1)
    # The gradient of a split is one concatenation; that of each slice would be a whole pack.
    utterances = zip(*(x.split(plan.lengths, 2) for x in (q, k, v)), plan.masks, strict=True)
    with sdpa_kernel(DENSE_BACKENDS):
        outputs = [scaled_dot_product_attention(*inputs).transpose(1, 2) for inputs in utterances]
    return torch.cat(outputs, 1).squeeze(0)


def _attend_sparse(q: Tensor, k: Tensor, v: Tensor, plan: SparsePlan) -> Tensor:
    """q, k, v and the result are [1, heads, T, head_size]."""
    from torch.nn.attention.flex_attention import FlexKernelOptions, flex_attention

    # On an H100, 16-bit heads of 64 default to tiles of 128 keys, which spill registers under our
    # mask. An A100 already takes 64 keys.
    options: FlexKernelOptions = {}
    if v.shape[-1] == 64 and v.dtype != torch.float32:
        options = {"fwd_BLOCK_N": 64}  # type: ignore[typeddict-unknown-key]
    return flex_attention(q, k, v, block_mask=plan.block_mask, kernel_options=options)
