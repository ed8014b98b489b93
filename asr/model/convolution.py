"""The Conformer's convolution module, whose four kinds differ only in where their taps lie."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asr.model.config import ConvolutionKind
from asr.model.reach import Reach


def past_taps(kind: ConvolutionKind, kernel: int) -> tuple[int, ...]:
    """How many taps precede the current frame, for each equal share of the channels."""
    causal, centred = kernel - 1, kernel // 2
    return {"causal": (causal,), "bacon": (causal, centred)}.get(kind, (centred,))


def realign_taps(weight: Tensor, old: ConvolutionKind, new: ConvolutionKind) -> Tensor:
    """Convert a kernel [channels, kernel] so that each tap that survives keeps its time offset."""
    kernel = weight.shape[1]
    before, after = past_taps(old, kernel), past_taps(new, kernel)
    shifts = after[0] - before[0], after[-1] - before[-1]
    halves = zip(weight.chunk(2), shifts, strict=True)
    return torch.cat([functional.pad(half, (shift, -shift)) for half, shift in halves])


class FixedAffine(nn.Module):
    """What a BatchNorm does once trained. It pools over neither time nor the batch."""

    scale: Tensor
    shift: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class Convolution(nn.Module):
    def __init__(
        self, width: int, kernel: int, kind: ConvolutionKind, fixed_norm: bool = False
    ) -> None:
        super().__init__()
        self.regular = kind == "regular"
        self.past_taps = past_taps(kind, kernel)
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width)
        self.taps = nn.Parameter(torch.empty(width, kernel).uniform_(-1, 1) * kernel**-0.5)
        self.bias = nn.Parameter(torch.zeros(width))
        self.depthwise_norm = FixedAffine(width) if fixed_norm else nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, reach: Reach, past: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x, past = reach.remember(past, functional.glu(self.gate(self.norm(x))))
        shares = len(self.past_taps)
        parts = zip(x.chunk(shares, dim=-1), self.taps.chunk(shares), self.past_taps, strict=True)
        x = torch.cat([reach.convolve(*part, self.regular) for part in parts], dim=-1)
        return self.output(functional.silu(self.depthwise_norm(x + self.bias))), past
