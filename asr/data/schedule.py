"""Which utterances, at which speeds, make each update, and how an update splits into packs.

An update depends on the seed and its step alone. Devices only decide how it is split, so a run
means the same on any number of them, and resuming needs nothing but the step.
"""

import heapq
import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asr.data.index import Index
from asr.data.packing import FrameGrid
from asr.errors import UserError

log = logging.getLogger(__name__)


class Item(NamedTuple):
    row: int
    speed: float
    frames: int


class Schedule:
    """Each epoch holds every usable utterance once, in the same number of near-equal updates."""

    def __init__(
        self,
        index: Index,
        grid: FrameGrid,
        speeds: Sequence[float],
        update_seconds: float,
        max_seconds: float,
        seed: int,
    ) -> None:
        self._grid, self._seed, self._speeds = grid, seed, np.array(speeds)
        self.rows = _usable_rows(index, grid, max_seconds)
        self._seconds, self._ctc_frames = index.seconds[self.rows], index.ctc_frames[self.rows]
        self._first_speed = np.random.default_rng(seed).integers(
            len(speeds), size=len(self.rows), dtype=np.uint8
        )
        self.longest_seconds = float(self._seconds.max())
        slots = (grid.slots(self._perturb(epoch)[1]) for epoch in range(len(speeds)))
        total, self._longest_slots = np.max([(s.sum(), s.max()) for s in slots], axis=0).tolist()
        wanted = math.ceil(total * grid.frame_ms / 1000 / update_seconds)
        self.updates_per_epoch: int = min(wanted, len(self.rows))
        self._update_slots = total / self.updates_per_epoch

    @property
    def update_seconds(self) -> float:
        return self._update_slots * self._grid.frame_ms / 1000

    def capacity(self, packs: int) -> int:
        """Slots that no pack exceeds, when an update is split into `packs`."""
        return math.ceil(self._update_slots / packs) + self._longest_slots

    def updates(self, start: int, stop: int) -> Iterator[tuple[int, list[Item]]]:
        """Yield each step from `start` to `stop` with its utterances."""
        count = self.updates_per_epoch
        for epoch in range(start // count, math.ceil(stop / count)):
            speeds, frames = self._perturb(epoch)
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self.rows))
            filled = self._grid.slots(frames)[order].cumsum()
            cuts = np.searchsorted(filled, np.arange(count + 1) * filled[-1] // count, "right")
            for step in range(max(start, epoch * count), min(stop, (epoch + 1) * count)):
                chosen = order[cuts[step % count] : cuts[step % count + 1]]
                columns = (column[chosen].tolist() for column in (self.rows, speeds, frames))
                yield step, list(map(Item, *columns))

    def split(self, items: list[Item], packs: int) -> list[list[Item]]:
        """Deal the longest first, each to the emptiest pack."""
        dealt: list[list[Item]] = [[] for _ in range(packs)]
        loads = [(0, pack) for pack in range(packs)]
        for item in sorted(items, key=lambda item: -item.frames):
            load, pack = loads[0]
            heapq.heapreplace(loads, (load + self._grid.slots(item.frames), pack))
            dealt[pack].append(item)
        return dealt

    def _perturb(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Utterances cycle through the speeds; one that its text would not fit stays at 1."""
        count = len(self._speeds)
        speeds = self._speeds[(self._first_speed + epoch % count) % count]
        speeds[~_fits(self._grid, self._seconds / speeds, self._ctc_frames)] = 1.0
        return speeds, _frames(self._grid, self._seconds / speeds)


def _frames(grid: FrameGrid, seconds: np.ndarray) -> np.ndarray:
    return grid.frames(np.rint(seconds * grid.rate).astype(np.int64))


def _fits(grid: FrameGrid, seconds: np.ndarray, ctc_frames: np.ndarray) -> np.ndarray:
    return _frames(grid, seconds) >= np.maximum(ctc_frames, 1)


def _usable_rows(index: Index, grid: FrameGrid, max_seconds: float) -> np.ndarray:
    too_long = index.seconds > max_seconds
    too_short = ~_fits(grid, index.seconds.astype(np.float64), index.ctc_frames)
    faults = {
        f"are longer than max_seconds={max_seconds:g}; raise it or segment them": too_long,
        "have more tokens than frames; check their text, or use larger pieces": too_short,
    }
    for fault, flagged in faults.items():
        rows = np.flatnonzero(flagged)
        if len(rows):
            names = ", ".join(index[row].id for row in rows[:10]) + ", ..." * (len(rows) > 10)
            finding = f"{len(rows)} of {len(index)} training utterances ({names}) {fault}"
            if 2 * len(rows) >= len(index):
                raise UserError(finding)
            log.warning("Left out: %s", finding)
    return np.flatnonzero(~(too_long | too_short))
