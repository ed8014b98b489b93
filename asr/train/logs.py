"""What a run shows: a progress bar, a line per validation, and a CSV file of every metric."""

import csv
import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from asr.files import atomic
from asr.train.module import Training

log = logging.getLogger(__name__)

METRICS = "metrics.csv"
COLUMNS = (
    "step",
    "epoch",
    "train_loss",
    "train_ctc",
    "train_attention",
    "learning_rate",
    "audio_hours_per_hour",
    "skipped_updates",
    "skipped_utterances",
    "dev_wer_offline",
    "dev_wer_streaming",
)


class CsvLog(Logger):
    """Unlike Lightning's CSV logger, this continues the file of a resumed run."""

    name = "csv"
    version = 0

    def __init__(self, path: Path, first_step: int) -> None:
        self.path = path
        self._start(first_step)

    @rank_zero_only
    def _start(self, first_step: int) -> None:
        """Keep the whole rows up to the checkpoint that training resumes from."""
        rows = self.path.read_text().split("\n")[1:-1] if self.path.exists() else []
        kept = [row for row in rows if int(row.partition(",")[0]) <= first_step]
        with atomic(self.path) as scratch:
            scratch.write_text("\n".join([",".join(COLUMNS), *kept, ""]))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step} | {name: f"{value:.6g}" for name, value in metrics.items()}
        with self.path.open("a") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The settings are in the run's job.json."""


class ProgressReport(lightning.Callback):
    """A bar on a terminal. Validations, and a line a minute elsewhere, go to the log."""

    def __init__(self, module: Training) -> None:
        self.module = module
        console = Console(stderr=True)
        columns = BarColumn(bar_width=16), TextColumn("{task.description}")
        shown = console.is_terminal and rank_zero_only.rank == 0  # type: ignore[attr-defined]
        self.bar = Progress(*columns, console=console, transient=True, disable=not shown)
        self.task = self.bar.add_task("starting", total=module.data.total_steps)

    def on_train_start(self, *_: Any) -> None:
        self.bar.start()
        self.logged_at = time.monotonic()

    @rank_zero_only
    def on_train_batch_end(self, *_: Any) -> None:
        module, now = self.module, time.monotonic()
        if module.step == module.data.first_step + 1:
            self.began = now  # after the first step, which may compile
        status = self._status(now)
        self.bar.update(self.task, completed=module.step, description=status)
        if module.validated_step == module.step:
            wers = module.latest["dev_wer_offline"], module.latest["dev_wer_streaming"]
            status += " | dev WER {:.1f} offline, {:.1f} streaming".format(*wers)
        elif not self.bar.disable or now - self.logged_at < 60:
            return
        self.logged_at = now
        log.info(status)

    def teardown(self, *_: Any, **__: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    on_exception = teardown

    def _status(self, now: float) -> str:
        module, data = self.module, self.module.data
        pace = (now - self.began) / max(module.step - data.first_step - 1, 1)
        parts = [
            f"epoch {module.step / data.schedule.updates_per_epoch:.1f}/{module.config.optim.epochs}"
        ]
        if module.latest:
            parts.append(f"loss {module.latest['train_loss']:.3f}")
            parts.append(f"{module.latest['audio_hours_per_hour']:,.0f} audio h/h")
        parts.append(f"{timedelta(seconds=round(pace * (data.total_steps - module.step)))} left")
        return " | ".join(parts)
