import pytest
import torch
from torch import nn
from torch.testing import assert_close

from asr.train.config import Optimisation
from asr.train.step import arm_optimizer, learning_rate, make_optimizer

CONFIG = Optimisation(lr=0.1, warmup_steps=4, weight_decay=0.2)


def make_layer():
    torch.manual_seed(0)
    return nn.Linear(3, 2, device="cuda" if torch.cuda.is_available() else "cpu")


def set_gradients(layer, size):
    for weight in layer.parameters():
        weight.grad = size * weight.detach().cos()


def test_updates_equal_clipping_then_adamw_and_one_that_is_not_finite_leaves_no_trace():
    layer, reference = make_layer(), make_layer()
    optimizer = make_optimizer(layer, CONFIG)
    groups = [{"params": [reference.weight]}, {"params": [reference.bias], "weight_decay": 0}]
    plain = torch.optim.AdamW(groups, lr=0.05, betas=(0.9, 0.98), weight_decay=0.2)
    for size in torch.nan, 0.1, 30.0, torch.inf, -4.0, 0.01:
        set_gradients(layer, size)
        skipped = arm_optimizer(optimizer, lr=0.05, clip_norm=1.0)
        optimizer.step()
        assert skipped == (size in (torch.nan, torch.inf))
        if not skipped:
            set_gradients(reference, size)
            nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
            plain.step()
        assert_close(layer.state_dict(), reference.state_dict())


def test_the_learning_rate_rises_linearly_then_falls_along_a_cosine():
    rates = [learning_rate(step, 7, CONFIG) for step in range(7)]
    assert rates == pytest.approx([0.025, 0.05, 0.075, 0.1, 0.1, 0.075, 0.025])
