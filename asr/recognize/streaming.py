"""The encoder on live audio: windows, caches, overlap and the last partial chunk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from asr.data.packing import FrameGrid
from asr.errors import UserError
from asr.model.network import Network, StreamState

MAX_CONTEXT_MS = 120_000


@dataclass(frozen=True)
class Windowing:
    """A window advances by `hop_frames`. The rest of it is look-ahead, computed again next time."""

    chunk_frames: int
    hop_frames: int
    left_frames: int

    @classmethod
    def of(cls, grid: FrameGrid, chunk_ms: float, left_ms: float, overlap: float) -> "Windowing":
        if not grid.frame_ms <= chunk_ms <= MAX_CONTEXT_MS:
            raise UserError(
                f"the chunk is {chunk_ms:g} ms; use {grid.frame_ms:g} to {MAX_CONTEXT_MS}"
            )
        if not 0 <= left_ms <= MAX_CONTEXT_MS:
            raise UserError(f"the left context is {left_ms:g} ms; use 0 to {MAX_CONTEXT_MS}")
        if not 0 <= overlap < 1:
            raise UserError(f"the overlap is {overlap:g}; use a share below 1, such as 0.5")
        chunk = grid.whole_frames(chunk_ms, "the chunk")
        lookahead = math.floor(chunk * overlap + 1e-9)  # 100 * 0.29 is just below 29
        return cls(chunk, max(chunk - lookahead, 1), grid.whole_frames(left_ms, "the left context"))

    @property
    def mean_wait_frames(self) -> float:
        return self.chunk_frames - self.hop_frames / 2


@dataclass
class EncoderStream:
    state: StreamState
    samples: np.ndarray  # from the first frame that is not yet committed
    ended: bool = False


@torch.inference_mode()
def advance(
    network: Network, streams: Sequence[EncoderStream], windowing: Windowing
) -> list[list[torch.Tensor]]:
    """Run every window that is due, batched over streams; return each one's committed frames."""
    grid, hop = network.grid, windowing.hop_frames
    window_samples = grid.samples(windowing.chunk_frames)
    outputs: list[list[torch.Tensor]] = [[] for _ in streams]
    while due := [
        (stream, output)
        for stream, output in zip(streams, outputs, strict=True)
        if len(stream.samples) >= (grid.span if stream.ended else window_samples)
    ]:
        batch = np.zeros((len(due), window_samples), dtype=np.float32)
        present = []
        for row, (stream, _) in zip(batch, due, strict=True):
            window = stream.samples[:window_samples]
            row[: len(window)] = window
            present.append(grid.frames(len(window)))
        state = StreamState(*map(torch.cat, zip(*(s.state for s, _ in due), strict=True)))
        encoded, state = network.encode_window(
            torch.from_numpy(batch).to(network.device),
            torch.tensor(present, device=network.device),
            state,
            hop,
        )
        for row, (stream, output) in enumerate(due):
            stream.state = StreamState(*(part[row : row + 1] for part in state))
            stream.samples = stream.samples[hop * grid.hop :]
            output.append(encoded[row, : present[row]])
    return outputs
