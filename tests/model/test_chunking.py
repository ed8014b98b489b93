import numpy as np
import pytest

from asr.model.chunking import FULL_CONTEXT, ChunkingConfig
from tests.model.small import small_config


def test_draws_cover_every_chunk_size_and_left_context_and_keep_a_full_share():
    rng, grid = np.random.default_rng(0), small_config().grid
    draws = [ChunkingConfig().draw(rng, grid, longest_frames=96) for _ in range(5000)]
    chunked = [draw for draw in draws if draw != FULL_CONTEXT]
    assert len(chunked) / len(draws) == pytest.approx(0.6, abs=0.03)
    assert {draw.chunk_frames for draw in chunked} == set(range(8, 33))
    assert {d.left_frames for d in chunked if d.chunk_frames == 16} == set(range(0, 96, 16))
