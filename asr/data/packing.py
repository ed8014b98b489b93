"""Utterances laid end to end as one waveform, with no padding to a common length."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from asr.errors import UserError

Size = TypeVar("Size", int, np.ndarray)


class FrameGrid(NamedTuple):
    """Encoder frame t is a function of samples `t * hop` to `t * hop + span` alone.

    Those samples count from the start of the `mirrored` recording.
    """

    rate: int
    hop: int
    span: int
    subsampling: int
    margin: int = 0

    @property
    def frame_ms(self) -> float:
        return 1000 * self.hop / self.rate

    @property
    def lookahead_ms(self) -> float:
        """How far a frame reads past its own end."""
        return 1000 * (self.span - self.margin - self.hop) / self.rate

    def frames(self, samples: Size) -> Size:
        return ((samples - self.span) // self.hop + 1) * (samples >= self.span)

    def recording_frames(self, samples: Size) -> Size:
        """The frames of a whole recording, whose margins are yet to be added."""
        return self.frames(samples + 2 * self.margin) * (samples > self.margin)

    def mirrored(self, waveform: np.ndarray) -> np.ndarray:
        if not 0 < self.margin < len(waveform):
            return waveform
        return np.pad(waveform, self.margin, mode="reflect")

    def samples(self, frames: int) -> int:
        return (frames - 1) * self.hop + self.span

    def slots(self, frames: Size) -> Size:
        """The hops that an utterance takes in a pack: its frames, and those lost to the join."""
        return frames + (self.span - 1) // self.hop

    def whole_frames(self, ms: float, name: str) -> int:
        frames = ms / self.frame_ms
        if abs(frames - round(frames)) > 1e-6:
            raise UserError(
                f"{name} is {ms:g} ms; use a multiple of the model's {self.frame_ms:g} ms frame"
            )
        return round(frames)


class Pack(NamedTuple):
    samples: Tensor  # [slots * hop]
    kept: Tensor  # [frames]: the front end's outputs that lie inside one utterance
    lengths: tuple[int, ...]  # frames of each utterance; any further frames in `kept` are padding

    def to(self, device: torch.device) -> "Pack":
        samples, kept = (part.to(device, non_blocking=True) for part in (self.samples, self.kept))
        return Pack(samples, kept, self.lengths)


def pack_waveforms(
    waveforms: Sequence[np.ndarray], grid: FrameGrid, capacity: int | None = None
) -> Pack:
    """Start each waveform on a hop. With `capacity` slots, every pack has the same shapes."""
    waveforms = [grid.mirrored(waveform) for waveform in waveforms]
    lengths = np.array([grid.frames(len(waveform)) for waveform in waveforms], dtype=np.int64)
    starts = np.concatenate([[0], grid.slots(lengths).cumsum()])
    samples = np.zeros((capacity or starts[-1]) * grid.hop, dtype=np.float32)
    kept = np.zeros(capacity or lengths.sum(), dtype=np.int64)
    for waveform, length, start, end in zip(
        waveforms, lengths, starts, lengths.cumsum(), strict=False
    ):
        used = waveform[: grid.samples(length)]
        samples[start * grid.hop :][: len(used)] = used
        kept[end - length : end] = np.arange(start, start + length)
    return Pack(torch.from_numpy(samples), torch.from_numpy(kept), tuple(lengths.tolist()))
