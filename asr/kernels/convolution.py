"""The depthwise convolution of a packed batch, whose taps stop at utterance and chunk edges.

The fast kernels sit behind two PyTorch operators, which `torch.compile` treats as opaque. They
are declared with `torch.library.Library` because a call to a `custom_op` imports the compiler,
which would slow the start of every command.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_KERNEL_MODULES = {"cpu": "convolution_numba", "cuda": "convolution_triton"}
_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def chunk_convolution(x: Tensor, weight: Tensor, past_taps: int, bounds: Tensor) -> Tensor:
    """Compute `plain_chunk_convolution` with the fastest kernel for x's device and dtype."""
    if x.device.type not in _KERNEL_MODULES or x.dtype not in _KERNEL_DTYPES:
        return plain_chunk_convolution(x, weight, past_taps, bounds)
    if x.shape[1:] != weight.shape[:1] or bounds.shape != (4, x.shape[0]):
        # The kernels check no index.
        raise ValueError(f"x {x.shape}, weight {weight.shape} and bounds {bounds.shape} disagree")
    taps = weight.float().t().contiguous()
    return torch.ops.asr.convolve(x, taps, past_taps, bounds, False)


def plain_chunk_convolution(x: Tensor, weight: Tensor, past_taps: int, bounds: Tensor) -> Tensor:
    """The definition: y[t] sums weight[:, k] * x[s] over the taps s = t + k - past_taps that lie
    in utterance_start[t] <= s < chunk_end[t].

    x and y are [T, D] and share a dtype; weight is [D, K]; sums are in float32 or wider.
    bounds is int32 [4, T]: utterance_start, chunk_start, chunk_end and utterance_end, with
    exclusive ends. Chunks partition each utterance.
    """
    utterance_start, _, chunk_end, _ = bounds
    frames = torch.arange(len(x), device=x.device)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    y = torch.zeros_like(wide)
    for k in range(weight.shape[1]):
        source = frames + k - past_taps
        visible = (utterance_start <= source) & (source < chunk_end)
        # Selecting, unlike multiplying by zero, keeps a neighbour's NaN out.
        y = y + weight[:, k] * wide[source.clamp(0, len(x) - 1)].where(visible[:, None], 0)
    return y.to(x.dtype)


def _kernels(x: Tensor) -> ModuleType:
    return import_module(f"{__package__}.{_KERNEL_MODULES[x.device.type]}")


def _convolve(x: Tensor, taps: Tensor, past_taps: int, bounds: Tensor, transposed: bool) -> Tensor:
    """Apply taps [K, D] to x [T, D], or apply the transpose of that linear map."""
    utterance_start, chunk_start, chunk_end, utterance_end = bounds.contiguous()
    if transposed:
        # The frames that read s are those from the start of its chunk to the end of its utterance.
        future_taps = len(taps) - 1 - past_taps
        return _kernels(x).convolve(x, taps.flip(0), future_taps, chunk_start, utterance_end)
    return _kernels(x).convolve(x, taps, past_taps, utterance_start, chunk_end)


def _tap_gradient(x: Tensor, dy: Tensor, size: int, past_taps: int, bounds: Tensor) -> Tensor:
    """The float32 gradient [size, D] of the taps, from x and the output's gradient, both [T, D]."""
    utterance_start, _, chunk_end, _ = bounds.contiguous()
    return _kernels(x).tap_gradient(x, dy, size, past_taps, utterance_start, chunk_end)


def _save_for_backward(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, taps, ctx.past_taps, bounds, _ = inputs
    ctx.save_for_backward(x, taps, bounds)


@torch.autograd.function.once_differentiable
def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
    x, taps, bounds = ctx.saved_tensors
    dx = torch.ops.asr.convolve(dy, taps, ctx.past_taps, bounds, True)
    dtaps = torch.ops.asr.tap_gradient(x, dy, len(taps), ctx.past_taps, bounds)
    return dx, dtaps, None, None, None


def _declare(name: str, kernel: Callable[..., Tensor], empty_output: Callable[..., Tensor]) -> None:
    """Make torch.ops.asr.<name>. Tracing calls `empty_output` for the result's shape and dtype."""
    _library.define(torch.library.infer_schema(kernel, mutates_args=(), op_name=name))
    _library.impl(name, kernel, "CPU")
    _library.impl(name, kernel, "CUDA")
    _library.impl(name, empty_output, "Meta")


_library = torch.library.Library("asr", "FRAGMENT")
_declare("convolve", _convolve, lambda x, *_: x.new_empty(x.shape))
_declare(
    "tap_gradient",
    _tap_gradient,
    lambda x, dy, size, *_: x.new_empty(size, x.shape[1], dtype=torch.float32),
)
torch.library.register_autograd("asr::convolve", _backward, setup_context=_save_for_backward)
