import sys

import pytest
import torch
from torch.testing import assert_close

from asr.model.chunking import Chunking
from asr.model.convolution import Convolution, realign_taps
from asr.model.reach import pack_reach

KINDS = ("regular", "causal", "dcconv", "bacon")


@pytest.fixture(scope="module")
def speechbrain():
    from speechbrain.lobes.models.transformer.Conformer import ConvolutionModule
    from speechbrain.utils.dynamic_chunk_training import DynChunkTrainConfig

    yield ConvolutionModule, DynChunkTrainConfig
    # Its lazy modules raise when a later test's library merely looks through sys.modules.
    for name in [name for name in sys.modules if name.startswith("speechbrain")]:
        del sys.modules[name]


def run(module, x, chunk=None):
    reach = pack_reach([len(x)], len(x), Chunking(chunk), x.device, sparse=False)
    return module(x, reach, None)[0]


@pytest.mark.parametrize(
    ("kind", "chunk"), [("dcconv", c) for c in (1, 4, 8, 32, None)] + [("causal", None)]
)
@pytest.mark.parametrize("frames", [5, 37, 64])
def test_the_module_matches_speechbrains(speechbrain, kind, chunk, frames):
    module, config = speechbrain
    torch.manual_seed(0)
    theirs, ours = module(8, 15, causal=kind == "causal"), Convolution(8, 15, kind)
    layers = {
        "norm": theirs.layer_norm,
        "gate": theirs.bottleneck[0],
        "depthwise_norm": theirs.after_conv[0],
        "output": theirs.after_conv[2],
    }
    weights = {
        f"{n}.{k}": v.squeeze() for n, layer in layers.items() for k, v in layer.named_parameters()
    }
    ours.load_state_dict(weights | {"taps": theirs.conv.weight[:, 0], "bias": theirs.conv.bias})
    x = torch.randn(frames, 8)
    expected = theirs(x[None], dynchunktrain_config=chunk and config(chunk))[0]
    assert_close(run(ours, x, chunk), expected, atol=1e-5, rtol=0)


def test_bacon_is_half_causal_and_half_dcconv():
    torch.manual_seed(0)
    x, convolved = torch.randn(21, 8), {}
    bacon = Convolution(8, 5, "bacon")
    for kind in ("bacon", "causal", "dcconv"):
        module = Convolution(8, 5, kind)
        module.load_state_dict(bacon.state_dict())
        module.depthwise_norm.register_forward_pre_hook(
            lambda _, x, k=kind: convolved.update({k: x[0]})
        )
        run(module, x, chunk=4)
    assert torch.equal(convolved["bacon"][:, :4], convolved["causal"][:, :4])
    assert torch.equal(convolved["bacon"][:, 4:], convolved["dcconv"][:, 4:])


@pytest.mark.parametrize("old", KINDS)
@pytest.mark.parametrize("new", KINDS)
def test_changing_the_kind_keeps_each_past_tap_at_its_time(old, new):
    torch.manual_seed(0)
    before, after, x = Convolution(8, 7, old), Convolution(8, 7, new), torch.randn(20, 8)
    with torch.no_grad():
        for taps, past in zip(
            before.taps.chunk(len(before.past_taps)), before.past_taps, strict=True
        ):
            offsets = torch.arange(7) - past
            taps *= (offsets >= -3) & (offsets <= 0)  # the taps that every kind has
    after.load_state_dict(before.state_dict() | {"taps": realign_taps(before.taps, old, new)})
    assert_close(run(after, x), run(before, x), atol=1e-6, rtol=0)
