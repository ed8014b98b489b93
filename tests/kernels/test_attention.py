from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from asr.kernels.attention import BLOCK_FRAMES, attend, dense_plan, sparse_plan
from tests.kernels.packs import make_bounds, randn, with_gradients

UNLIMITED = 10_000
CHUNKS = st.sampled_from([1, 5, 16, 128, UNLIMITED])
LEFTS = st.sampled_from([0, 7, 128, UNLIMITED])


def attention_bounds(lengths, chunk_frames, left_frames):
    utterance_start, chunk_start, chunk_end, _ = make_bounds(lengths, chunk_frames)
    return utterance_start.maximum(chunk_start - left_frames), chunk_end


def whole_mask(context_start, chunk_end):
    keys = torch.arange(len(chunk_end), device=chunk_end.device)
    return (context_start[:, None] <= keys) & (keys < chunk_end[:, None])


def attend_by_definition(q, k, v, bounds):
    scores = torch.einsum("thd,shd->hts", q, k) / q.shape[-1] ** 0.5
    weights = scores.masked_fill(~whole_mask(*bounds), -torch.inf).softmax(-1)
    return torch.einsum("hts,shd->thd", weights, v)


def make_qkv(frames, head_size=16):
    return randn(frames, 3, 2, head_size).unbind(1)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=5), CHUNKS, LEFTS)
@example([0, 0], 5, 7)
def test_dense_output_and_gradients_equal_the_definition(lengths, chunk_frames, left_frames):
    bounds, qkv = attention_bounds(lengths, chunk_frames, left_frames), make_qkv(sum(lengths))
    actual = with_gradients(partial(attend, plan=dense_plan(*bounds, lengths)), *qkv)
    assert_close(actual, with_gradients(partial(attend_by_definition, bounds=bounds), *qkv))


def test_a_plan_without_bounds_sees_whole_utterances():
    lengths, qkv = [7, 0, 1, 12], make_qkv(20)
    expected = attend_by_definition(*qkv, attention_bounds(lengths, UNLIMITED, 0))
    assert_close(attend(*qkv, dense_plan(None, None, lengths)), expected)


def test_dense_attention_keeps_nan_in_its_utterance():
    lengths, (q, k, v) = [4, 2, 5], make_qkv(11)
    v[4] = torch.nan
    output = attend(q, k, v, dense_plan(*attention_bounds(lengths, 2, 2), lengths))
    assert output.isnan().flatten(1).any(1).nonzero().flatten().tolist() == [4, 5]


def test_a_dense_plan_grows_with_the_pack_not_with_its_square():
    lengths = [10] * 100
    plan = dense_plan(*attention_bounds(lengths, 4, 4), lengths)
    assert sum(mask.untyped_storage().nbytes() for mask in plan.masks) == 100 * 10 * 10


@given(
    st.lists(st.sampled_from([1, 37, 127, 128, 129, 400]), min_size=1, max_size=4), CHUNKS, LEFTS
)
@example([400, 129], UNLIMITED, 0)
@example([128, 400], 128, 128)
def test_sparse_block_lists_describe_the_whole_mask_exactly(lengths, chunk_frames, left_frames):
    padding = [1] * (-sum(lengths) % BLOCK_FRAMES)
    bounds = attention_bounds(lengths + padding, chunk_frames, left_frames)
    block_mask, mask = sparse_plan(*bounds).block_mask, whole_mask(*bounds)
    frames = torch.arange(len(mask))
    assert block_mask.mask_mod(0, 0, frames[:, None], frames).equal(mask)
    blocks = mask.unflatten(1, (-1, BLOCK_FRAMES)).unflatten(0, (-1, BLOCK_FRAMES))
    full = blocks.all((1, 3))
    mixed = blocks.any((1, 3)) & ~full
    for name, expected in {"kv": mixed, "full_kv": full, "q": mixed.T, "full_q": full.T}.items():
        counts = getattr(block_mask, f"{name}_num_blocks")
        indices = getattr(block_mask, f"{name}_indices")
        assert counts.dtype == indices.dtype == torch.int32
        assert indices.is_contiguous()
        listed = [
            row[:count].tolist() for row, count in zip(indices[0, 0], counts[0, 0], strict=True)
        ]
        assert listed == [row.nonzero().flatten().tolist() for row in expected]


def test_a_sparse_plan_needs_no_values_on_the_host():
    bounds = torch.empty(2, 512, dtype=torch.int32, device="meta")
    assert sparse_plan(*bounds).block_mask.kv_indices.shape == (1, 1, 4, 4)


def test_a_sparse_plan_refuses_a_pack_of_broken_blocks():
    with pytest.raises(ValueError, match="multiple of 128"):
        sparse_plan(*attention_bounds([100], 4, 4))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 5e-2)])
def test_one_compiled_graph_takes_every_sparse_plan_as_input(dtype, tolerance):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(attend, backend=backend, fullgraph=True, dynamic=False)
    qkv = [x.to(dtype) for x in make_qkv(256, head_size=64)]
    for bounds in attention_bounds([200, 56], 16, 32), attention_bounds([256], UNLIMITED, 0):
        expected = attend_by_definition(*qkv, bounds)
        assert_close(compiled(*qkv, sparse_plan(*bounds)), expected, atol=tolerance, rtol=0)
    (graph,) = backend.graphs
    # q, k and v, the two bounds, and four block lists of two tensors each.
    assert len(graph.graph.find_nodes(op="placeholder")) == 13


@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlexAttention's backward needs a GPU")
@pytest.mark.parametrize("head_size", [36, 64])
def test_sparse_output_and_gradients_equal_the_definition_on_a_gpu(head_size):
    compiled = torch.compile(attend, fullgraph=True, dynamic=False)
    qkv = [x.cuda() for x in make_qkv(512, head_size)]
    for chunking in ([200, 312], 16, 32), ([400, 111, 1], UNLIMITED, 0):
        bounds = [bound.cuda() for bound in attention_bounds(*chunking)]
        actual = with_gradients(partial(compiled, plan=sparse_plan(*bounds)), *qkv)
        expected = with_gradients(partial(attend_by_definition, bounds=bounds), *qkv)
        assert_close(actual, expected, atol=1e-2, rtol=1e-2)
