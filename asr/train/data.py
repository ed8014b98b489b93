"""The Lightning data module: all the remaining updates of a run, as one sequence."""

import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import lightning
from torch.utils.data import DataLoader

from asr.data.schedule import Schedule, split_update
from asr.errors import UserError
from asr.kernels.attention import BLOCK_FRAMES
from asr.train.config import TrainerConfig
from asr.train.task import Order, Task, Update

log = logging.getLogger(__name__)


@dataclass
class Orders:
    """One device's share of each update. Every device gets as many packs, even if empty ones."""

    schedule: Schedule
    steps: range
    own: range  # this device's packs; `own.stop` counts those of all devices
    capacity: int | None
    seed: int

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Order]:
        for step, slots in self.schedule.updates(self.steps):
            packs = split_update(slots, self.own.stop)
            own = {number: packs[number] for number in self.own}
            epoch = step // self.schedule.updates_per_epoch
            yield Order(step, epoch, max(slots.values(), default=1), own, self.capacity, self.seed)


class TrainingData(lightning.LightningDataModule):
    def __init__(self, task: Task, machine: TrainerConfig, first_step: int, fast: bool) -> None:
        super().__init__()
        self.task, self.machine, self.fast = task, machine, fast
        self.steps = range(first_step, task.optim.epochs * task.schedule.updates_per_epoch)

    def train_dataloader(self) -> DataLoader[Update]:
        assert self.trainer is not None
        world, on_gpu = self.trainer.world_size, self.trainer.strategy.root_device.type == "cuda"
        schedule, packs = self.task.schedule, self._packs_per_update(world)
        capacity = BLOCK_FRAMES * math.ceil(schedule.capacity(packs) / BLOCK_FRAMES)
        if self.trainer.is_global_zero:
            self._announce(world, packs)
        own = range(self.trainer.global_rank, packs, world)
        workers = self.machine.workers
        if workers is None:
            workers = min((os.cpu_count() or 1) // self.machine.devices - 1, 14) if on_gpu else 0
        return DataLoader(
            self.task.reader,
            batch_size=None,
            sampler=Orders(
                schedule, self.steps, own, capacity if self.fast else None, self.task.seed
            ),
            collate_fn=_unchanged,
            num_workers=max(workers, 0),
            pin_memory=on_gpu,
        )

    def _packs_per_update(self, world: int) -> int:
        """The fewest packs, equally many on each device, that each fit the batch."""
        task = self.task
        name, limit = task.batch_limit(self.machine)
        spare = math.floor(limit / task.slot_amount) - task.schedule.longest_slots
        if spare < 1:
            longest = task.schedule.longest_slots * task.slot_amount
            raise UserError(f"{name}={limit:g} is too small: one row takes {longest:g} {task.unit}")
        return world * math.ceil(task.schedule.update_slots / spare / world)

    def _announce(self, world: int, packs: int) -> None:
        task, total = self.task, self.steps.stop
        log.info(
            f"{total} updates, each of {task.schedule.update_slots * task.slot_amount:.0f} "
            f"{task.unit}: {world} device(s) x {packs // world} batch(es), "
            f"on the {'fast' if self.fast else 'plain'} path"
        )
        if (warmup := task.optim.warmup_steps) >= total:
            log.warning("warning: the warm-up of %d steps outlasts training; shorten it", warmup)


def _unchanged(update: Update) -> Update:
    return update
