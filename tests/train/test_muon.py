import pytest
import torch
from torch.testing import assert_close

from asr.train.muon import MuonAndAdamW, orthogonalise
from asr.train.step import arm_optimizer


@pytest.mark.parametrize("shape", [(3, 8, 32), (3, 32, 8)])
def test_singular_values_come_near_one_and_singular_vectors_stay(shape):
    matrices = 50 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalise(matrices) @ vh.mT
    assert_close(core, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)
    assert_close(core, core.diagonal(dim1=1, dim2=2).diag_embed(), atol=1e-4, rtol=0)


def test_steps_match_pytorchs_muon_and_one_that_is_not_finite_leaves_no_trace():
    torch.manual_seed(0)
    start = torch.randn(2, 8, 24)
    ours, theirs = ([torch.nn.Parameter(matrix.clone()) for matrix in start] for _ in range(2))
    optimizer = MuonAndAdamW([{"params": ours, "muon": True}], weight_decay=0.1, fused=True)
    reference = torch.optim.Muon(theirs, lr=0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for step in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad, other.grad = torch.randn(8, 24).expand(2, 8, 24).clone()
        if step == 2:
            ours[0].grad[0, 0] = torch.nan
        else:
            reference.step()
        assert arm_optimizer(optimizer, 0.05, clip_norm=1e9) == (step == 2)
        optimizer.step()
    assert (torch.stack(theirs) - start).abs().mean() > 0.02
    assert_close(ours, theirs, atol=3e-3, rtol=0)  # the reference iterates in bfloat16
