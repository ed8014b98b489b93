"""The Lightning module. One of its batches is a whole update, so steps ignore the device count."""

import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning
import torch

from asr.data.manifest import Utterance
from asr.errors import UserError
from asr.model.folder import Model
from asr.train import snapshots
from asr.train.batches import Update
from asr.train.checkpoint import LAST, save_checkpoint
from asr.train.config import TrainerConfig, TrainingConfig
from asr.train.data import TrainingData
from asr.train.step import (
    arm_optimizer,
    batch_losses,
    compile_blocks,
    learning_rate,
    make_optimizer,
)
from asr.train.validation import count_dev_errors

log = logging.getLogger(__name__)


class Training(lightning.LightningModule):
    def __init__(
        self,
        model: Model,
        config: TrainingConfig,
        machine: TrainerConfig,
        data: TrainingData,
        dev: Sequence[Utterance],
        folder: Path,
        optimizer_state: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.network = model, model.network.train()
        self.config, self.machine, self.data = config, machine, data
        self.dev, self.folder, self.optimizer_state = dev, folder, optimizer_state
        self.step = data.first_step  # updates done
        self.latest: dict[str, float] = {}
        self.validated_step = -1

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.network, self.config.optim)
        if self.optimizer_state:
            optimizer.load_state_dict(self.optimizer_state)
            self.optimizer_state = None
        return optimizer

    def on_train_start(self) -> None:
        if self.data.fast:
            compile_blocks(self.network)
        self._reset_tally()

    def training_step(self, update: Update) -> None:
        (optimizer,) = self.trainer.optimizers
        # DDP averages over devices, and this makes the gradient that of the loss per second.
        scale = self.trainer.world_size / self.data.schedule.update_seconds
        totals = torch.zeros(3, device=self.device)
        for batch in update.batches:
            with nullcontext() if batch is update.batches[-1] else self._without_exchange():
                losses = batch_losses(self.network, batch, self.config.loss, self.data.fast)
                self.manual_backward(scale * losses[0])
            totals += losses.detach()
        self.lr = learning_rate(update.step, self.data.total_steps, self.config.optim)
        skipped = arm_optimizer(optimizer, self.lr, self.config.optim.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        self.step = update.step + 1
        self._losses += totals.where(~skipped, 0.0)
        self._skipped += skipped
        self._updates.append(update._replace(batches=[]))
        self._report()

    def _report(self) -> None:
        period = self.data.schedule.updates_per_epoch * self.config.validation.every_epochs
        validate = self.step % period == 0 or self.step == self.data.total_steps
        if validate or self.step % self.machine.log_every_steps == 0:
            self._log_training()
        if validate:
            self._validate()
            self._reset_tally()

    def _without_exchange(self) -> Any:
        return getattr(self.trainer.strategy, "block_backward_sync", nullcontext)()

    def _reset_tally(self) -> None:
        self._losses = torch.zeros(3, device=self.device)
        self._skipped = torch.zeros((), device=self.device)
        self._updates: list[Update] = []
        self._since = time.perf_counter()

    def _log_training(self) -> None:
        updates = self._updates
        unreadable = [cause for update in updates for cause in update.unreadable]
        for cause in unreadable[:3]:
            log.warning("Skipped: %s", cause)
        counts = [
            sum(getattr(u, name) for u in updates) for name in ("seconds", "tokens", "utterances")
        ]
        loss, ctc, attention, seconds, tokens, read, unread = self._sum_over_devices(
            [*self._losses.tolist(), *counts, len(unreadable)]
        )
        if unread > read:
            raise UserError(f"most training audio is unreadable: {' '.join(unreadable[:1])}")
        if self._skipped == len(updates) > 1:
            raise UserError(f"the loss is no longer finite at step {self.step}; lower optim.lr")
        self._record(
            train_loss=loss / max(tokens, 1),
            train_ctc=ctc / max(tokens, 1),
            train_attention=attention / max(tokens, 1),
            learning_rate=self.lr,
            audio_hours_per_hour=seconds / (time.perf_counter() - self._since),
            skipped_updates=self._skipped.item(),
            skipped_utterances=unread,
        )
        self._reset_tally()

    def _validate(self) -> None:
        rows = self.dev[self.global_rank :: self.trainer.world_size]
        self.network.eval()
        with torch.compiler.set_stance("force_eager"):
            counts = count_dev_errors(self.model, rows, self.config.validation)
        self.network.train()
        offline, streaming, words = self._sum_over_devices(counts)
        offline, streaming = (100 * errors / max(words, 1) for errors in (offline, streaming))
        self._record(dev_wer_offline=offline, dev_wer_streaming=streaming)
        self.validated_step = self.step
        if self.trainer.is_global_zero:
            wer = (offline + streaming) / 2 if self.config.chunking.streams else offline
            snapshots.keep_if_good(self.folder, self.network, self.step, wer)
            save_checkpoint(self.folder / LAST, self.model, self.step, self.trainer.optimizers[0])

    def _sum_over_devices(self, values: Sequence[float]) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        return self.trainer.strategy.reduce(tensor, reduce_op="sum").tolist()

    def _record(self, **metrics: float) -> None:
        metrics["epoch"] = self.step / self.data.schedule.updates_per_epoch
        self.latest |= metrics
        for logger in self.loggers:
            logger.log_metrics(metrics, self.step)
