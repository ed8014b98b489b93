"""The chunk convolution on CUDA. Nothing is autotuned and nothing waits for the device, so the
launches can be captured in a CUDA graph.
"""

# Triton gives annotations a meaning of its own, so the kernels carry only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_FRAMES = 64
BLOCK_CHANNELS = 64


def convolve(x: Tensor, taps: Tensor, past_taps: int, start: Tensor, end: Tensor) -> Tensor:
    """y[t] sums taps[k] * x[s] over start[t] <= s = t + k - past_taps < end[t]."""
    y = x.new_empty(x.shape)
    with torch.cuda.device_of(x):
        convolve_kernel[_grid(x)](
            x, taps.contiguous(), start, end, y,
            *x.shape, *x.stride(),
            len(taps), past_taps, BLOCK_FRAMES, BLOCK_CHANNELS,
        )  # fmt: skip
    return y


def tap_gradient(
    x: Tensor, dy: Tensor, size: int, past_taps: int, start: Tensor, end: Tensor
) -> Tensor:
    """The gradient [size, D] of `convolve` with respect to its taps.

    Each block of frames writes a partial sum, since atomic additions land in no fixed order.
    """
    grid = _grid(x)
    partial_sums = x.new_empty(grid[0], size, x.shape[1], dtype=torch.float32)
    with torch.cuda.device_of(x):
        tap_gradient_kernel[grid](
            x, dy, start, end, partial_sums,
            *x.shape, *x.stride(), *dy.stride(),
            size, past_taps, BLOCK_FRAMES, BLOCK_CHANNELS, triton.next_power_of_2(size),
        )  # fmt: skip
    return partial_sums.sum(0)


def _grid(x: Tensor) -> tuple[int, int]:
    return triton.cdiv(x.shape[0], BLOCK_FRAMES), triton.cdiv(x.shape[1], BLOCK_CHANNELS)


@triton.jit(do_not_specialize=["frames"])
def convolve_kernel(
    x_ptr, taps_ptr, start_ptr, end_ptr, y_ptr,
    frames, channels, x_stride_t, x_stride_d,
    SIZE: tl.constexpr, PAST_TAPS: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """One program holds a [frames, channels] tile of y in registers and loops over the taps."""
    rows = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    start = tl.maximum(tl.load(start_ptr + rows, mask=rows < frames, other=0), 0)[:, None]
    end = tl.minimum(tl.load(end_ptr + rows, mask=rows < frames, other=0), frames)[:, None]
    t = rows[:, None]
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    y = tl.full((BLOCK_T, BLOCK_D), 0, tl.float32)
    for k in range(SIZE):
        s = t + k - PAST_TAPS
        x_ptrs = x_ptr + (s.to(tl.int64) * x_stride_t + d.to(tl.int64) * x_stride_d)
        x = tl.load(x_ptrs, mask=(start <= s) & (s < end) & (d < channels), other=0.0)
        tap = tl.load(taps_ptr + k * channels + d, mask=d < channels, other=0.0)
        y += tap * x.to(tl.float32)
    y_offsets = t.to(tl.int64) * channels + d
    tl.store(y_ptr + y_offsets, y.to(y_ptr.dtype.element_ty), mask=(t < frames) & (d < channels))


@triton.jit(do_not_specialize=["frames"])
def tap_gradient_kernel(
    x_ptr, dy_ptr, start_ptr, end_ptr, sums_ptr,
    frames, channels, x_stride_t, x_stride_d, dy_stride_t, dy_stride_d,
    SIZE: tl.constexpr, PAST_TAPS: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr,
    BLOCK_K: tl.constexpr,
):  # fmt: skip
    """One program holds a [taps, channels] tile in registers and loops over its frames, so that
    no sum crosses threads.
    """
    block = tl.program_id(0)
    first = block * BLOCK_T
    k = tl.arange(0, BLOCK_K)[:, None]
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    in_tile = (k < SIZE) & (d < channels)
    x_ptrs = x_ptr + (first + k - PAST_TAPS).to(tl.int64) * x_stride_t + d.to(tl.int64) * x_stride_d
    dy_ptrs = dy_ptr + first.to(tl.int64) * dy_stride_t + d.to(tl.int64) * dy_stride_d
    sums = tl.full((BLOCK_K, BLOCK_D), 0, tl.float32)
    for i in range(BLOCK_T):
        t = first + i
        start = tl.maximum(tl.load(start_ptr + t, mask=t < frames, other=0), 0)
        end = tl.minimum(tl.load(end_ptr + t, mask=t < frames, other=0), frames)
        s = t + k - PAST_TAPS
        x = tl.load(x_ptrs, mask=(start <= s) & (s < end) & in_tile, other=0.0)
        dy = tl.load(dy_ptrs, mask=(t < frames) & (d < channels), other=0.0)
        sums += dy.to(tl.float32) * x.to(tl.float32)
        x_ptrs += x_stride_t
        dy_ptrs += dy_stride_t
    tl.store(sums_ptr + (block.to(tl.int64) * SIZE + k) * channels + d, sums, mask=in_tile)
