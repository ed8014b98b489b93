"""Time `asr train` itself, and its loader alone, on the audio files of a manifest."""

import csv
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from asr.train.job import read_job
from asr.train.logs import METRICS
from asr.train.speech import SpeechJob, SpeechTask
from asr.train.task import Order

LOADER_SECONDS = 10_000


class Run(NamedTuple):
    start_up_seconds: float
    rate: float  # seconds of audio per second
    first_loss: float
    last_loss: float


class Command:
    """Updates are one pack each, as in the table. Compiled code is cached in `scratch` alone."""

    def __init__(self, manifest: Path, batch_seconds: float, device: str, scratch: Path) -> None:
        self.exp, self.batch_seconds = scratch / "exp", batch_seconds
        caches = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        self.environment = os.environ | {name: str(scratch / name) for name in caches}
        self.asr = [sys.executable, "-m", "asr"]
        self.settings = [
            f"data.train={manifest}",
            f"exp={self.exp}",
            "model=12x512x8",
            "augment.start_step=0",
            "tokenizer.kind=bpe",
            "optim.epochs=10000",
            "optim.lr=0.0005",
            "optim.warmup_steps=100",
            "validation.every_epochs=10000",
            f"optim.update_seconds={batch_seconds}",
            f"trainer.batch_seconds={batch_seconds + 60}",
            f"trainer.accelerator={device}",
        ]
        prepare = [*self.asr, "run", "custom", "--to", "tokenizer", *self.settings]
        subprocess.run(prepare, check=True, stdout=sys.stderr)

    def train(self, logs: int, steps_per_log: int) -> Run:
        """Train from scratch until the metrics have `logs` rows."""
        for job in list(self.exp.glob("*/train/job.json")):
            shutil.rmtree(job.parent)
        command = [*self.asr, "train", *self.settings, f"trainer.log_every_steps={steps_per_log}"]
        began = time.perf_counter()
        with subprocess.Popen(command, env=self.environment, stdout=sys.stderr) as process:
            try:
                self._wait_for_metrics(process, 1)
                first_log_seconds = time.perf_counter() - began
                rows = self._wait_for_metrics(process, logs)
            finally:
                process.kill()
        rate = statistics.harmonic_mean(float(row["audio_hours_per_hour"]) for row in rows[1:])
        later_steps_seconds = (steps_per_log - 1) * self.batch_seconds / rate
        losses = (float(row["train_loss"]) for row in (rows[0], rows[-1]))
        return Run(first_log_seconds - later_steps_seconds, rate, *losses)

    def _wait_for_metrics(self, process: subprocess.Popen, count: int) -> list[dict[str, str]]:
        while process.poll() is None:
            for path in self.exp.glob(f"*/train/{METRICS}"):
                if len(rows := list(csv.DictReader(path.read_text().splitlines()))) >= count:
                    return rows
            time.sleep(0.2)
        sys.exit("`asr train` stopped; the cause is above")

    def loader_rate(self) -> float:
        """Seconds of audio per CPU second in one worker of the last run, with fixed shapes."""
        (saved,) = self.exp.glob("*/train/job.json")
        job, _ = read_job(saved.parent)
        assert isinstance(job, SpeechJob)
        task, seconds = SpeechTask(job), 0.0
        schedule, began = task.schedule, time.process_time()
        for step, slots in schedule.updates(range(round(LOADER_SECONDS / self.batch_seconds))):
            packs, longest = {0: list(slots)}, max(slots.values())
            epoch = step // schedule.updates_per_epoch
            seconds += task.reader[
                Order(step, epoch, longest, packs, schedule.capacity(1), 0)
            ].amount
        return seconds / (time.process_time() - began)
