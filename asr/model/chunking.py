"""Chunk sizes: one for a batch, and the range that dynamic chunk training draws them from."""

import math
from typing import NamedTuple

import numpy as np

from asr.data.packing import FrameGrid
from asr.settings import Positive, Settings, Share


class Chunking(NamedTuple):
    """Chunks restart at each utterance. The default is full context."""

    chunk_frames: int | None = None
    left_frames: int | None = None  # attended to before the chunk; None is all
    cut_regular: bool = False  # stop a regular convolution at the chunk's end, as a stream does


FULL_CONTEXT = Chunking()


class ChunkingConfig(Settings, frozen=True):
    full_context_share: Share = 0.4
    min_chunk_ms: Positive = 320.0
    max_chunk_ms: Positive = 1280.0

    def __post_init__(self) -> None:
        if self.min_chunk_ms > self.max_chunk_ms:
            raise ValueError("min_chunk_ms exceeds max_chunk_ms")

    def __str__(self) -> str:
        if self.streams:
            return f"on chunks of {self.min_chunk_ms:g} to {self.max_chunk_ms:g} ms"
        return "on full context only"

    @property
    def streams(self) -> bool:
        return self.full_context_share < 1

    def chunk_frames(self, grid: FrameGrid) -> range:
        smallest = grid.whole_frames(self.min_chunk_ms, "chunking.min_chunk_ms")
        return range(smallest, grid.whole_frames(self.max_chunk_ms, "chunking.max_chunk_ms") + 1)

    def draw(self, rng: np.random.Generator, grid: FrameGrid, longest_frames: int) -> Chunking:
        """A uniform chunk size, with between none and all of the earlier chunks as context."""
        if rng.random() < self.full_context_share:
            return FULL_CONTEXT
        chunk = int(rng.choice(self.chunk_frames(grid)))
        return Chunking(chunk, chunk * int(rng.integers(math.ceil(longest_frames / chunk))))
