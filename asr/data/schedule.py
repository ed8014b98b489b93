"""Which rows make each update, and how an update splits into packs.

An update depends on the seed and its step alone. Devices only decide how it is split, so a run
means the same on any number of them, and resuming needs nothing but the step.
"""

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np


class Schedule:
    """Each epoch holds every row once, in the same number of near-equal updates.

    `slots[epoch % len(slots)]` is the room that each row takes in a pack; 0 leaves the row out.
    """

    def __init__(self, slots: Sequence[np.ndarray], update_slots: float, seed: int) -> None:
        self.slots, self._seed = slots, seed
        self.rows = np.flatnonzero(slots[0])
        self.longest_slots = max(int(sizes.max()) for sizes in slots)
        total = max(int(sizes.sum()) for sizes in slots)
        self.updates_per_epoch = min(math.ceil(total / update_slots), len(self.rows))
        self.update_slots = total / self.updates_per_epoch

    def capacity(self, packs: int) -> int:
        """Slots that no pack exceeds, when an update is split into `packs`."""
        return math.ceil(self.update_slots / packs) + self.longest_slots

    def updates(self, steps: range) -> Iterator[tuple[int, dict[int, int]]]:
        """Yield each step with its rows and their slots."""
        count = self.updates_per_epoch
        for epoch in range(steps.start // count, math.ceil(steps.stop / count)):
            slots = self.slots[epoch % len(self.slots)]
            order = np.random.default_rng([self._seed, epoch]).permutation(self.rows)
            filled = slots[order].cumsum()
            cuts = np.searchsorted(filled, np.arange(count + 1) * filled[-1] // count, "right")
            for step in range(
                max(steps.start, epoch * count), min(steps.stop, (epoch + 1) * count)
            ):
                rows = order[cuts[step % count] : cuts[step % count + 1]]
                yield step, dict(zip(rows.tolist(), slots[rows].tolist(), strict=True))


def split_update(slots: dict[int, int], packs: int) -> list[list[int]]:
    """Deal the rows out, the longest first, each to the emptiest pack."""
    dealt: list[list[int]] = [[] for _ in range(packs)]
    loads = [(0, pack) for pack in range(packs)]
    for row in sorted(slots, key=lambda row: -slots[row]):
        load, pack = loads[0]
        heapq.heapreplace(loads, (load + slots[row], pack))
        dealt[pack].append(row)
    return dealt
