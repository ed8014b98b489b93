"""Muon for the hidden layers' matrices, beside AdamW for every other parameter.

`torch.optim.Muon` iterates in bfloat16, which most CPUs emulate very slowly, takes one matrix at
a time, and cannot skip a step without waiting for the device.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # steep at zero, so five iterations reach about 1
_ADAM_RMS = 0.2  # the typical size of AdamW's update, so that one learning rate serves both


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of [batch, rows, columns] near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = _QUINTIC
    with torch.autocast(x.device.type, torch.bfloat16, enabled=x.is_cuda):
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class MuonAndAdamW(torch.optim.AdamW):
    """Groups marked `muon` take orthogonalised Nesterov momentum. It obeys `arm_optimizer`."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group.get("muon"):
                by_shape = defaultdict(list)
                for weight in group["params"]:
                    by_shape[weight.shape].append(weight)
                for weights in by_shape.values():
                    self._update(weights, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _update(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        """Matrices of one shape are a batch, whose momentum is kept with the first."""
        finite = vars(self)["found_inf"] == 0
        gradients = torch.stack([weight.grad for weight in weights]) / vars(self)["grad_scale"]  # type: ignore[misc]
        state = self.state[weights[0]]
        if not state:
            state.update(momentum=torch.zeros_like(gradients), step=gradients.new_zeros(()))
        momentum = gradients.add(state["momentum"], alpha=_MOMENTUM)
        state["momentum"] = momentum.where(finite, state["momentum"])
        steps = orthogonalise(gradients.add_(momentum, alpha=_MOMENTUM))
        steps *= _ADAM_RMS * max(weights[0].shape) ** 0.5
        steps = steps.add_(torch.stack(weights), alpha=weight_decay).where(finite, 0.0)
        for weight, step in zip(weights, steps, strict=True):
            weight.sub_(step, alpha=lr)
            weight.grad = None  # which makes AdamW pass it over
