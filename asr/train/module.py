"""The Lightning module. One of its batches is a whole update, so steps ignore the device count."""

import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning
import torch

from asr.errors import UserError
from asr.train import snapshots
from asr.train.checkpoint import LAST, save_checkpoint
from asr.train.data import TrainingData
from asr.train.step import arm_optimizer, compile_blocks, learning_rate, make_optimizer, precision
from asr.train.task import DROPOUT, Update

log = logging.getLogger(__name__)


class Training(lightning.LightningModule):
    def __init__(
        self, data: TrainingData, folder: Path, optimizer_state: dict[str, Any] | None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.data, self.task, self.network = data, data.task, data.task.network.train()
        self.folder, self.optimizer_state = folder, optimizer_state
        self.step = data.steps.start  # updates done
        self.latest: dict[str, float] = {}
        self.validated_step = -1

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.network, self.task.optim)
        if self.optimizer_state:
            optimizer.load_state_dict(self.optimizer_state)
            self.optimizer_state = None
        return optimizer

    def on_train_start(self) -> None:
        if self.data.fast:
            compile_blocks(self.network)
        self._reset_tally()

    def training_step(self, update: Update) -> None:
        task, order, (optimizer,) = self.task, update.order, self.trainer.optimizers
        # DDP averages over devices, and this makes the gradient that of the loss per unit of data.
        scale = self.trainer.world_size / (task.schedule.update_slots * task.slot_amount)
        totals = torch.zeros_like(self._losses)
        for number, batch in zip(order.packs, update.batches, strict=True):
            torch.manual_seed(order.rng(DROPOUT, number).integers(2**62))
            with nullcontext() if batch is update.batches[-1] else self._without_exchange():
                with precision(self.device, self.data.fast):
                    losses = task.losses(batch, self.data.fast)
                self.manual_backward(scale * losses[0])
            totals += losses.detach()
        self.lr = learning_rate(order.step, self.data.steps.stop, task.optim)
        skipped = arm_optimizer(optimizer, self.lr, task.optim.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        self.step = order.step + 1
        self._losses += totals.where(~skipped, 0.0)
        self._skipped += skipped
        self._updates.append(update._replace(batches=[]))
        self._report()

    def _report(self) -> None:
        period = self.task.schedule.updates_per_epoch * self.task.validate_every_epochs
        validate = self.step % period == 0 or self.step == self.data.steps.stop
        if validate or self.step % self.data.machine.log_every_steps == 0:
            self._log_training()
        if validate:
            self._validate()
            self._reset_tally()

    def _without_exchange(self) -> Any:
        return getattr(self.trainer.strategy, "block_backward_sync", nullcontext)()

    def _reset_tally(self) -> None:
        self._losses = torch.zeros(len(self.task.loss_names), device=self.device)
        self._skipped = torch.zeros((), device=self.device)
        self._updates: list[Update] = []
        self._since = time.perf_counter()

    def _log_training(self) -> None:
        updates = self._updates
        unreadable = [cause for update in updates for cause in update.unreadable]
        for cause in unreadable[:3]:
            log.warning("Skipped: %s", cause)
        *losses, amount, tokens, rows, unread = self._sum_over_devices(
            [
                *self._losses.tolist(),
                sum(update.amount for update in updates),
                sum(update.tokens for update in updates),
                sum(len(rows) for update in updates for rows in update.order.packs.values()),
                len(unreadable),
            ]
        )
        if 2 * unread > rows:
            raise UserError(f"most training audio is unreadable: {' '.join(unreadable[:1])}")
        if self._skipped == len(updates) > 1:
            raise UserError(f"the loss is no longer finite at step {self.step}; lower optim.lr")
        per_token = (loss / max(tokens, 1) for loss in losses)
        self._record(
            **dict(zip(self.task.loss_names, per_token, strict=True)),
            **{self.task.rate_name: amount / (time.perf_counter() - self._since)},
            learning_rate=self.lr,
            skipped_updates=self._skipped.item(),
            skipped_rows=unread,
        )
        self._reset_tally()

    def _validate(self) -> None:
        self.network.eval()
        with torch.compiler.set_stance("force_eager"):
            counts = self.task.count_dev(self.global_rank, self.trainer.world_size)
        self.network.train()
        values, error = self.task.judge(self._sum_over_devices(counts))
        self._record(**dict(zip(self.task.dev_names, values, strict=True)))
        self.validated_step = self.step
        if self.trainer.is_global_zero:
            snapshots.keep_if_good(self.folder, self.network, self.step, error)
            save_checkpoint(self.folder / LAST, self.task, self.step, self.trainer.optimizers[0])

    def _sum_over_devices(self, values: Sequence[float]) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        return self.trainer.strategy.reduce(tensor, reduce_op="sum").tolist()

    def _record(self, **metrics: float) -> None:
        metrics["epoch"] = self.step / self.task.schedule.updates_per_epoch
        self.latest |= metrics
        for logger in self.loggers:
            logger.log_metrics(metrics, self.step)
