"""The Lightning data module: all the remaining updates of a run, as one sequence."""

import logging
import math
import os
from collections.abc import Iterator

import lightning
from torch.utils.data import DataLoader, Sampler

from asr.data.index import Index
from asr.data.schedule import Schedule
from asr.data.tokenizer import Tokenizer
from asr.errors import UserError
from asr.kernels.attention import BLOCK_FRAMES
from asr.train.batches import Order, Update, UpdateReader
from asr.train.config import TrainerConfig, TrainingConfig

log = logging.getLogger(__name__)


class Orders(Sampler[Order]):
    """One device's share of each update. Every device gets as many packs, even if empty ones."""

    def __init__(self, schedule: Schedule, steps: range, packs: int, rank: int, world: int) -> None:
        self.schedule, self.steps, self.packs = schedule, steps, packs
        self.own = range(rank, packs, world)

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Order]:
        for step, items in self.schedule.updates(self.steps.start, self.steps.stop):
            packs = self.schedule.split(items, self.packs)
            longest = max((item.frames for item in items), default=1)
            yield Order(step, longest, {number: packs[number] for number in self.own})


class TrainingData(lightning.LightningDataModule):
    def __init__(
        self,
        index: Index,
        tokenizer: Tokenizer,
        schedule: Schedule,
        config: TrainingConfig,
        machine: TrainerConfig,
        first_step: int,
        fast: bool,
    ) -> None:
        super().__init__()
        self.index, self.tokenizer, self.schedule = index, tokenizer, schedule
        self.config, self.machine, self.first_step, self.fast = config, machine, first_step, fast
        self.total_steps = config.optim.epochs * schedule.updates_per_epoch

    def train_dataloader(self) -> DataLoader[Update]:
        assert self.trainer is not None
        world, on_gpu = self.trainer.world_size, self.trainer.strategy.root_device.type == "cuda"
        packs = self._packs_per_update(world)
        capacity = BLOCK_FRAMES * math.ceil(self.schedule.capacity(packs) / BLOCK_FRAMES)
        if self.trainer.is_global_zero:
            self._announce(world, packs)
        steps = range(self.first_step, self.total_steps)
        workers = self.machine.workers
        if workers is None:
            workers = min((os.cpu_count() or 1) // self.machine.devices - 1, 14) if on_gpu else 0
        return DataLoader(
            UpdateReader(self.index, self.tokenizer, self.config, capacity if self.fast else None),
            batch_size=None,
            sampler=Orders(self.schedule, steps, packs, self.trainer.global_rank, world),
            collate_fn=_unchanged,
            num_workers=max(workers, 0),
            pin_memory=on_gpu,
        )

    def _packs_per_update(self, world: int) -> int:
        """The fewest packs, equally many on each device, that each fit the batch."""
        frame_seconds = self.config.model.grid.frame_ms / 1000
        budget = self.machine.batch_seconds / frame_seconds
        for packs in range(world, 10_000 * world, world):
            if self.schedule.capacity(packs) <= budget:
                return packs
        raise UserError(
            f"trainer.batch_seconds={self.machine.batch_seconds:g} cannot hold the longest "
            f"utterance, of {self.schedule.longest_seconds:.1f} s; raise it, or lower max_seconds"
        )

    def _announce(self, world: int, packs: int) -> None:
        log.info(
            "%d updates, each of %.0f s of audio: %d device(s) x %d batch(es), on the %s path",
            self.total_steps,
            self.schedule.update_seconds,
            world,
            packs // world,
            "fast" if self.fast else "plain",
        )
        if (warmup := self.config.optim.warmup_steps) >= self.total_steps:
            log.warning("warning: the warm-up of %d steps outlasts training; shorten it", warmup)


def _unchanged(update: Update) -> Update:
    return update
