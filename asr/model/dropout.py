"""Dropout that is cheap on the CPU too."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """PyTorch's CPU dropout draws 64 random bits for each element. Here four share them."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu) or torch.compiler.is_compiling():
            return super().forward(x)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        threshold = min(round(self.p * 2**16), 2**16 - 1) - 2**15
        return x * draws.ge_(threshold).to(x.dtype).div_(1 - self.p)
