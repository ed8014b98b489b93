"""Cutting a recording into clips like those of training: at pauses, and without long silences.

A model that has only heard single utterances makes far more errors on several in a row, or after
a long silence, even through a window that slides. Files and live streams are cut alike.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asr.data.packing import FrameGrid
from asr.errors import UserError

MIN_PAUSE_MS, PAUSE_MS = 280.0, 500.0
PAUSE_SHARE = 0.04  # of the limit: a model of short utterances has heard only short pauses
MARGIN_MS = 160.0  # of a pause, kept on each side of a clip
MAX_PAUSE_MS = 60_000
CLIP_SECONDS = 2.0, 60.0  # the bounds of the limit, whatever the model was trained on
WHOLE_SHARE = 1.25  # of the limit: a test utterance may be a little longer than any in training

_BAND_EDGES_HZ = 100, 400, 800, 1300, 2000, 3000
_MEMORY_MS = 2000.0
_ABOVE_FLOOR, _BELOW_PEAK = 10.0, 1e-4  # ratios of power: 10 dB and -40 dB
_LEAST_SOUNDS = 2  # frames; fewer are a click
_INT16_STEP = 2.0**-15
_BLOCK_SECONDS = 10


class Clip(NamedTuple):
    start: int  # in samples of the recording
    samples: np.ndarray


class SoundDetector:
    """A frame has sound if some band rises above its recent floor, so steady noise is a pause."""

    def __init__(self, grid: FrameGrid) -> None:
        self._window = np.hanning(grid.hop)
        edges = np.array([hz for hz in _BAND_EDGES_HZ if hz < grid.rate / 2])
        self._edges = edges * grid.hop // grid.rate
        self._least_power = _INT16_STEP**2 * grid.hop  # of a bin
        self._least_floor = self._least_power * np.diff([*self._edges, grid.hop // 2 + 1])
        self._past = np.full((round(_MEMORY_MS / grid.frame_ms), len(edges)), np.nan)

    def __call__(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next frames [n, hop] to whether each has sound, and its mean log power."""
        spectrum = np.abs(np.fft.rfft(frames * self._window)) ** 2 + self._least_power
        power = np.add.reduceat(spectrum, self._edges, axis=1)
        # Digital silence says nothing of the noise around it. As NaN, it sets no floor.
        is_known = np.count_nonzero(frames, axis=1) > frames.shape[1] / 2
        known = np.concatenate([self._past, np.where(is_known[:, None], power, np.nan)])
        self._past = known[len(frames) :]
        pairs = (known[1:] + known[:-1]) / 2  # steadier than single frames
        recent = sliding_window_view(pairs, len(self._past), axis=0)  # [n, bands, memory]
        floor, peak = np.fmin.reduce(recent, axis=2), np.fmax.reduce(recent, axis=(1, 2))
        # Whatever begins a recording or follows digital silence may be speech.
        floor[is_known & np.isnan(recent[:, 0, -1])] = self._least_floor
        sound = power > np.fmax(_ABOVE_FLOOR * floor, _BELOW_PEAK * peak[:, None])
        return sound.any(axis=1), np.log(power).mean(axis=1)


class Cutter:
    """The clips do not depend on how the samples arrive, and no more than one is held.

    A clip ends at a pause of `pause_ms`; one that reaches the length of the longest training
    utterance ends at its quietest moment. Without `pause_ms`, a recording stays whole until it
    proves to be long or to hold digital silence; then it is cut from its beginning.
    """

    def __init__(
        self, grid: FrameGrid, longest_seconds: float, pause_ms: float | None = None
    ) -> None:
        self._grid, self._whole = grid, pause_ms is None
        limit_ms = 1000 * np.clip(longest_seconds, *CLIP_SECONDS)
        if pause_ms is None:
            pause_ms = np.clip(PAUSE_SHARE * limit_ms, MIN_PAUSE_MS, PAUSE_MS)
        if not MARGIN_MS <= pause_ms <= MAX_PAUSE_MS:
            raise UserError(f"the endpoint is {pause_ms:g} ms; use {MARGIN_MS:g} to {MAX_PAUSE_MS}")
        self._pause, self._margin, self._limit = (
            math.ceil(ms / grid.frame_ms) for ms in (pause_ms, MARGIN_MS, limit_ms)
        )
        self._detect = SoundDetector(grid)
        self._first = 0  # the frame of the recording at which `_samples` begin
        self._samples = np.zeros(0, np.float32)
        self._levels: list[float] = []  # of the frames that have been judged
        self._sounds: list[int] = []  # those of them with sound

    @property
    def open(self) -> Clip | None:
        """The clip that has begun. It leaves out a pause that may prove to be its end."""
        if self._whole:
            return Clip(0, self._samples)
        return self._clip(len(self._levels)) if len(self._sounds) >= _LEAST_SOUNDS else None

    def feed(self, samples: np.ndarray) -> Iterator[Clip]:
        """Yield the clips that these samples close."""
        hop, size = self._grid.hop, _BLOCK_SECONDS * self._grid.rate
        for start in range(0, len(samples), size):
            self._samples = np.concatenate([self._samples, block := samples[start : start + size]])
            if self._whole:
                pause = round(PAUSE_MS * self._grid.rate / 1000)
                is_long = len(self._samples) > WHOLE_SHARE * self._limit * hop
                self._whole = not (
                    is_long or _has_zeros(self._samples[-len(block) - pause :], pause)
                )
            new = self._samples[len(self._levels) * hop : len(self._samples) // hop * hop]
            if len(new) and not self._whole:
                for sound, level in zip(*self._detect(new.reshape(-1, hop)), strict=True):
                    yield from self._judge(sound, level)

    def finish(self) -> Clip:
        """The last clip, which may be empty."""
        if self._whole:
            return Clip(0, self._samples)
        return self._clip(len(self._levels) + 1 if len(self._sounds) >= _LEAST_SOUNDS else 0)

    def cut(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Clip, bool]]:
        """Yield each clip of a whole recording, and whether it is the last."""
        for block in blocks:
            yield from ((clip, False) for clip in self.feed(block))
        yield self.finish(), True

    def _judge(self, sound: bool, level: float) -> Iterator[Clip]:
        if sound:
            self._sounds.append(len(self._levels))
        self._levels.append(level)
        if self._sounds and len(self._levels) - self._sounds[-1] > self._pause:
            is_click = len(self._sounds) < _LEAST_SOUNDS
            clip = self._close(self._sounds[-1] + 1 + self._margin)
            if not is_click:
                yield clip
        elif self._sounds and self._sounds[-1] >= self._limit:
            yield self._close(self._quietest())
        lead_in = self._sounds[0] if self._sounds else len(self._levels)
        self._drop(max(lead_in - self._margin, 0))

    def _quietest(self) -> int:
        """The middle of the quietest stretch after the clip's first third."""
        skipped, width = self._limit // 3, 2 * self._margin - 1
        levels = np.convolve(self._levels[skipped:], np.ones(width), "valid")
        return skipped + int(levels.argmin()) + width // 2

    def _close(self, frames: int) -> Clip:
        start, samples = self._clip(frames)
        self._drop(frames)
        return Clip(start, samples.copy())  # a view would keep the whole buffer alive

    def _clip(self, frames: int) -> Clip:
        """The first `frames`, less any pause at their end beyond the margin."""
        last_sound = next((frame for frame in reversed(self._sounds) if frame < frames), 0)
        frames = min(frames, last_sound + 1 + self._margin)
        return Clip(self._first * self._grid.hop, self._samples[: frames * self._grid.hop])

    def _drop(self, frames: int) -> None:
        if frames:
            self._first += frames
            self._samples = self._samples[frames * self._grid.hop :]
            self._levels = self._levels[frames:]
            self._sounds = [frame - frames for frame in self._sounds if frame >= frames]


def _has_zeros(samples: np.ndarray, run: int) -> bool:
    zeros = np.flatnonzero(samples == 0)
    return bool((zeros[run - 1 :] - zeros[: 1 - run] == run - 1).any())
