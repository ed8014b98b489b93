from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.functional import conv1d, pad
from torch.testing import assert_close

from asr.kernels.convolution import chunk_convolution, plain_chunk_convolution
from tests.kernels.packs import make_bounds, randn, run_python, with_gradients

BOUNDS = make_bounds([9, 1, 20], 4)


def convolve_chunk_by_chunk(x, weight, past_taps, bounds):
    """Run torch's own convolution once per chunk, on its utterance cut off at the chunk's end."""
    padding = past_taps, weight.shape[1] - 1 - past_taps
    outputs = []
    for start, chunk_start, chunk_end, _ in bounds.unique(dim=1).T.tolist():
        y = conv1d(pad(x[start:chunk_end].T, padding), weight[:, None], groups=len(weight))
        outputs.append(y.T[chunk_start - start :])
    return torch.cat(outputs)


def outputs(function, x, weight, past_taps=3, bounds=BOUNDS):
    return with_gradients(partial(function, past_taps=past_taps, bounds=bounds), x, weight)


@pytest.mark.parametrize("function", [chunk_convolution, plain_chunk_convolution])
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    chunk_frames=st.sampled_from([1, 3, 16, 1000]),
    channels=st.sampled_from([1, 5, 72]),
    size=st.sampled_from([1, 4, 9, 31]),
    causal=st.booleans(),
)
def test_output_and_gradients_equal_conv1d_on_each_chunk(
    function, lengths, chunk_frames, channels, size, causal
):
    x = randn(sum(lengths), 2 * channels)[:, channels:]
    past_taps = size - 1 if causal else (size - 1) // 2
    arguments = x, randn(channels, size, seed=1), past_taps, make_bounds(lengths, chunk_frames)
    expected = outputs(convolve_chunk_by_chunk, *arguments)
    assert_close(outputs(function, *arguments), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("function", [chunk_convolution, plain_chunk_convolution])
def test_nan_reaches_no_other_utterance_and_no_earlier_chunk(function):
    x = randn(30, 6)
    x[[4, 9]] = torch.nan
    y, _, _ = outputs(function, x, randn(6, 7))
    assert y.isnan().any(1).nonzero().flatten().tolist() == [4, 5, 6, 7, 9]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_output_has_the_dtype_of_x_and_is_rounded_once_even_under_autocast(dtype):
    x, weight = randn(30, 6).to(dtype), randn(6, 7, seed=1)
    with torch.autocast("cpu"):
        y, dx, dweight = outputs(chunk_convolution, x, weight)
    assert (y.dtype, dx.dtype, dweight.dtype) == (dtype, dtype, torch.float32)
    assert_close(y, convolve_chunk_by_chunk(x.double(), weight.double(), 3, BOUNDS).to(dtype))
    assert_close((y, dx, dweight), outputs(plain_chunk_convolution, x, weight))


def test_an_empty_pack_gives_an_empty_output_and_a_zero_gradient():
    y, _, dweight = outputs(chunk_convolution, randn(0, 6), randn(6, 7), bounds=BOUNDS[:, :0])
    assert y.shape == (0, 6)
    assert not dweight.any()


@pytest.mark.parametrize(("frames", "channels"), [(31, 6), (30, 7)])
def test_shapes_that_disagree_are_refused_before_a_kernel_reads_past_an_end(frames, channels):
    with pytest.raises(ValueError, match="disagree"):
        chunk_convolution(randn(frames, channels), randn(6, 7), 3, BOUNDS)


def test_one_compiled_graph_with_backward_serves_all_bounds():
    def half(x, weight, past_taps, bounds):
        return chunk_convolution(x[:, 6:], weight, past_taps, bounds)

    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(half, backend=backend, fullgraph=True, dynamic=False)
    for bounds in BOUNDS, make_bounds([30], 7):
        arguments = randn(30, 12).bfloat16(), randn(6, 7, seed=1), 3, bounds
        with torch.autocast("cpu"):
            assert_close(outputs(compiled, *arguments), outputs(half, *arguments), atol=0, rtol=0)
    assert backend.frame_count == 1


def test_eager_kernels_on_the_cpu_load_no_compiler_that_they_do_not_need():
    code = """
import sys, torch
from asr.kernels.attention import attend, dense_plan
from asr.kernels.convolution import chunk_convolution
def show():
    print([name for name in ("numba", "triton", "torch._dynamo") if name in sys.modules])
x = torch.ones(1, 1, 4, requires_grad=True)
x = attend(x, x, x, dense_plan(None, None, [1]))
show()
chunk_convolution(x[0], torch.ones(4, 3), 1, torch.tensor([[0], [0], [1], [1]]).int())
show()
"""
    assert run_python(code).splitlines() == ["[]", "['numba']"]
