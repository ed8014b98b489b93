"""The Triton kernels run on a GPU where there is one, and in Triton's interpreter elsewhere."""

import pytest
import torch
from torch.testing import assert_close

from asr.kernels import convolution
from tests.kernels.packs import make_bounds, randn, with_gradients
from tests.kernels.without_gpu import compile_without_spills, interpret

pytest.importorskip("triton")
kernels = pytest.importorskip("asr.kernels.convolution_triton")


@pytest.fixture
def device(monkeypatch):
    if torch.cuda.is_available():
        return "cuda"
    interpreted = interpret(kernels, monkeypatch)
    monkeypatch.setattr(convolution, "_kernels", lambda x: interpreted)
    return "cpu"


@pytest.mark.parametrize(
    ("lengths", "chunk_frames", "channels", "size", "past_taps", "dtype"),
    [
        ([50, 1, 19], 8, 72, 9, 4, torch.float32),
        ([3, 70], 1000, 5, 31, 15, torch.float32),
        ([40, 24], 3, 64, 15, 14, torch.bfloat16),
        ([2, 9], 4, 3, 4, 1, torch.float16),
        ([1], 1, 1, 1, 0, torch.float32),
        ([], 1, 8, 3, 1, torch.float32),
    ],
)
def test_output_and_gradients_equal_the_plain_definition(
    device, lengths, chunk_frames, channels, size, past_taps, dtype
):
    x = randn(sum(lengths), 2 * channels).to(device, dtype)[:, channels:]
    weight = randn(channels, size, seed=1).to(device)
    bounds = make_bounds(lengths, chunk_frames).to(device)
    actual, expected = (
        with_gradients(lambda x, weight, f=f: f(x, weight, past_taps, bounds), x, weight)
        for f in (convolution.chunk_convolution, convolution.plain_chunk_convolution)
    )
    assert_close(actual, expected, atol=1e-4, rtol=2 * torch.finfo(dtype).eps)


def test_nan_stays_in_its_utterance_and_any_strides_are_read(device):
    x = randn(4, 12).to(device).T
    x[5] = torch.nan
    x.requires_grad_()
    weight, bounds = randn(4, 5, seed=1).to(device), make_bounds([5, 1, 6], 4).to(device)
    results = []
    for function in convolution.chunk_convolution, convolution.plain_chunk_convolution:
        y = function(x, weight.requires_grad_(), 2, bounds)
        results.append((y, *torch.autograd.grad(y.sum(), (x, weight))))
        assert y.isnan().any(1).nonzero().tolist() == [[5]]
    assert_close(*results, equal_nan=True)


@pytest.mark.parametrize("kernel", ["convolve_kernel", "tap_gradient_kernel"])
@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_for_gpus_without_spilling_registers(kernel, dtype, capability, tmp_path):
    kernel = getattr(kernels, kernel)
    known = {"SIZE": 31, "PAST_TAPS": 15, "BLOCK_K": 32, "x_stride_d": 1, "dy_stride_d": 1}
    known |= {"BLOCK_T": kernels.BLOCK_FRAMES, "BLOCK_D": kernels.BLOCK_CHANNELS}
    constants = {name: known[name] for name in kernel.arg_names if name in known}
    types = dict.fromkeys(constants, "constexpr")
    types |= dict.fromkeys(["x_ptr", "y_ptr", "dy_ptr"], f"*{dtype}")
    types |= {"taps_ptr": "*fp32", "sums_ptr": "*fp32", "start_ptr": "*i32", "end_ptr": "*i32"}
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    compiled = compile_without_spills(kernel, signature, constants, capability, tmp_path)
    assert "ld.global.v4" in compiled.asm["ptx"]
