"""The CTC forward-backward algorithm on CUDA, with one program for each utterance."""

# Triton gives annotations a meaning of its own, so the kernels carry only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from asr.kernels.ctc import Transcripts

MIN_BLOCK_STATES = 1024  # so that one compilation serves all transcripts of up to 511 tokens
WARPS = 8


class PackedCtc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, transcripts: Transcripts, blank: int) -> Tensor:
        log_probs, (utterances, tokens) = log_probs.contiguous(), transcripts.tokens.shape
        alpha = log_probs.new_empty(len(log_probs), 2 * tokens + 1)
        losses = log_probs.new_empty(utterances)
        _sweep(log_probs, alpha, losses, transcripts, blank)
        ctx.save_for_backward(log_probs, alpha, losses)
        ctx.transcripts, ctx.blank = transcripts, blank
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scales: Tensor) -> tuple[Tensor, None, None]:
        log_probs, alpha, losses = ctx.saved_tensors
        gradient = torch.zeros_like(log_probs)
        _sweep(log_probs, alpha, losses, ctx.transcripts, ctx.blank, scales.contiguous(), gradient)
        return gradient, None, None


def _sweep(
    log_probs: Tensor,
    alpha: Tensor,
    losses: Tensor,
    transcripts: Transcripts,
    blank: int,
    scales: Tensor | None = None,
    gradient: Tensor | None = None,
) -> None:
    """Fill `alpha` [frames, states] and `losses`, or from those and `scales`, `gradient`."""
    tokens, token_counts, frame_counts = (part.contiguous() for part in transcripts)
    block = max(MIN_BLOCK_STATES, triton.next_power_of_2(alpha.shape[1]))
    with torch.cuda.device_of(log_probs):
        sweep_kernel[(len(tokens),)](
            log_probs, alpha, losses, scales, gradient,
            tokens, token_counts, frame_counts, frame_counts.cumsum(0),
            log_probs.shape[1], tokens.shape[1],
            blank, gradient is not None, block, num_warps=WARPS,
        )  # fmt: skip


@triton.jit
def _advance(paths, rank, may_skip):
    """The log-probability of reaching each state from itself, or from one or two states before."""
    step = tl.where(rank >= 1, tl.gather(paths, tl.maximum(rank - 1, 0), 0), float("-inf"))
    skip = tl.where(may_skip, tl.gather(paths, tl.maximum(rank - 2, 0), 0), float("-inf"))
    top = tl.maximum(paths, tl.maximum(step, skip))
    top = tl.where(top == float("-inf"), 0.0, top)
    return top + tl.log(tl.exp(paths - top) + tl.exp(step - top) + tl.exp(skip - top))


@triton.jit(do_not_specialize=["most_tokens"])
def sweep_kernel(
    log_probs_ptr, alpha_ptr, losses_ptr, scales_ptr, gradient_ptr,
    tokens_ptr, token_counts_ptr, frame_counts_ptr, frame_ends_ptr,
    vocabulary, most_tokens,
    BLANK: tl.constexpr, BACKWARD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The states are a blank, then each token and a blank. `rank` numbers them in the order of
    the sweep, so the backward recursion is the forward one with states and frames reversed.
    """
    utterance = tl.program_id(0)
    frames, end = tl.load(frame_counts_ptr + utterance), tl.load(frame_ends_ptr + utterance)
    last = 2 * tl.load(token_counts_ptr + utterance).to(tl.int32)
    rank = tl.arange(0, BLOCK)
    if BACKWARD:
        direction, t, state = -1, end - 1, last - rank
        loss, scale = tl.load(losses_ptr + utterance), tl.load(scales_ptr + utterance)
    else:
        direction, t, state = 1, end - frames, rank
    exists = rank <= last
    is_token = exists & (rank % 2 == 1)
    token_ptrs = tokens_ptr + utterance * most_tokens + state // 2
    label = tl.load(token_ptrs, mask=is_token, other=BLANK)
    follows_token = is_token & (rank > 1)
    may_skip = follows_token & (label != tl.load(token_ptrs - direction, follows_token, BLANK))

    reached = tl.where(exists & (rank < 2), 0.0, float("-inf"))
    while frames > 0:
        cells, alpha_ptrs = t * vocabulary + label, alpha_ptr + t * (2 * most_tokens + 1) + state
        paths = reached + tl.load(log_probs_ptr + cells, mask=exists, other=float("-inf"))
        if BACKWARD:
            occupancy = tl.exp(tl.load(alpha_ptrs, mask=exists, other=0.0) + loss + reached)
            tl.atomic_add(gradient_ptr + cells, -scale * occupancy, mask=exists, sem="relaxed")
        else:
            tl.store(alpha_ptrs, paths, mask=exists)
        reached = _advance(paths, rank, may_skip)
        t += direction
        frames -= 1
    if not BACKWARD:
        # The last blank is reached from itself or the last token: the two states that end a path.
        tl.store(losses_ptr + utterance + (rank - last), -reached, mask=rank == last)
