"""The Lightning data module: all the remaining updates of a run, as one sequence."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import lightning
from torch.utils.data import DataLoader

from asr.cores import usable_cores
from asr.data.schedule import Schedule, split_update
from asr.kernels.attention import BLOCK_FRAMES
from asr.train.config import TrainerConfig
from asr.train.processes import start_loader_worker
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
    packs: int  # in each update, over all devices; set once the device's memory is known

    def __init__(self, task: Task, machine: TrainerConfig, first_step: int, fast: bool) -> None:
        super().__init__()
        self.task, self.machine, self.fast = task, machine, fast
        self.steps = range(first_step, task.optim.epochs * task.schedule.updates_per_epoch)

    def fixed_capacity(self, packs: int) -> int | None:
        """The slots of every pack on the fast path, whose shapes must never change."""
        blocks = math.ceil(self.task.schedule.capacity(packs) / BLOCK_FRAMES)
        return BLOCK_FRAMES * blocks if self.fast else None

    def train_dataloader(self) -> DataLoader[Update]:
        assert self.trainer is not None
        task, world = self.task, self.trainer.world_size
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        self._announce(world)
        own = range(self.trainer.global_rank, self.packs, world)
        workers = self.machine.workers
        if workers is None:
            workers = min(usable_cores() // self.trainer.num_devices - 1, 14) if on_gpu else 0
        capacity = self.fixed_capacity(self.packs)
        return DataLoader(
            task.reader,
            batch_size=None,
            sampler=Orders(task.schedule, self.steps, own, capacity, task.seed),
            collate_fn=_unchanged,
            num_workers=max(workers, 0),
            worker_init_fn=start_loader_worker,
            pin_memory=on_gpu,
        )

    def _announce(self, world: int) -> None:
        task, total = self.task, self.steps.stop
        log.info(
            f"{total} updates, each of {task.schedule.update_slots * task.slot_amount:.0f} "
            f"{task.unit}: {world} device(s) x {self.packs // world} batch(es), "
            f"on the {'fast' if self.fast else 'plain'} path"
        )
        if (warmup := task.optim.warmup_steps) >= total:
            log.warning("warning: the warm-up of %d steps outlasts training; shorten it", warmup)


def _unchanged(update: Any) -> Update:
    return update
