"""Run `asr train` in real processes that are forked from a warm one, and so start at once."""

import csv
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import torch

RATE = 16_000
TRAIN_SECONDS = (0.4, 2.9, 0.5, 0.6, 0.45, 1.1, 0.7, 0.5, 1.6, 0.55, 0.8, 0.4)
DEV_SECONDS = (0.5, 0.9, 0.4, 1.2, 0.6, 0.7, 0.8)
UPDATES_PER_EPOCH = 3
TINY = [
    "model=2x64x4",
    "augment.start_step=0",
    "model.layers=1",
    "model.width=32",
    "model.feed_forward=32",
    "model.subsampling_channels=4",
    "tokenizer.kind=char",
    "optim.epochs=3",
    "optim.update_seconds=4",
    "optim.warmup_steps=2",
    "validation.every_epochs=1",
    "trainer.accelerator=cpu",
    "trainer.log_every_steps=2",
]

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.train.warm"])


def write_corpus(folder):
    """Synthetic audio in which each one-letter word is a tone. Returns its settings."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for split, durations in {"train": TRAIN_SECONDS, "dev": DEV_SECONDS}.items():
        rows = []
        for number, seconds in enumerate(durations):
            name, words = f"{split}{number}", rng.permutation(7)[: max(int(seconds / 0.4), 1)]
            times = np.arange(round(seconds * RATE)) / RATE
            pitch = 400 * (1 + words[(times / seconds * len(words)).astype(int)])
            samples = 0.3 * np.sin(2 * np.pi * pitch * times) + rng.normal(0, 0.01, len(times))
            soundfile.write(folder / f"{name}.flac", samples, RATE)
            text = " ".join("abcdefg"[word] for word in words)
            rows.append(
                {"id": name, "audio_filepath": f"{name}.flac", "duration": seconds, "text": text}
            )
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [f"data.train={folder}/train.jsonl", f"data.dev={folder}/dev.jsonl"]


class Run:
    """An experiment folder, and the latest command on it."""

    def __init__(self, exp, *settings):
        self.exp, self.settings = Path(exp), [*TINY, f"exp={exp}", *settings]
        self.folder, self.traced = self.exp / "trained/train", Path(f"{exp}.trace")

    def start(self, *settings, faults=(), env=()):
        """Each fault is a function of `tests.train.faults` by name, and its arguments."""
        self.traced.unlink(missing_ok=True)
        argv = ["train", *self.settings, *settings]
        self.process = _FORKS.Process(target=_main, args=(argv, self.exp, faults, dict(env)))
        self.process.start()
        return self

    def wait(self):
        self.process.join(180)
        self.status, self.stderr = self.process.exitcode, Path(f"{self.exp}.log").read_text()
        if self.status is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        assert self.status is not None, f"it hangs:\n{self.stderr}"
        return self

    def finish(self, *settings, **options):
        assert self.start(*settings, **options).wait().status == 0, self.stderr
        return self

    def fail(self, *settings, **options):
        """Return the one line of the error."""
        assert self.start(*settings, **options).wait().status == 1, self.stderr
        assert "Traceback" not in self.stderr
        (line,) = (line for line in self.stderr.splitlines() if line.startswith("asr: error: "))
        return line

    def await_first_update(self):
        until(lambda: self.trace("update") or not self.process.is_alive())
        assert self.trace("update"), self.wait().stderr
        return self

    def trace(self, kind):
        with suppress(FileNotFoundError):
            events = map(json.loads, self.traced.read_text().split("\n")[:-1])
            return [event for event in events if event.pop("kind") == kind]
        return []

    def checkpoint(self):
        return torch.load(self.folder / "last.ckpt", weights_only=True)

    def metrics(self):
        """Without the speed, which no two runs share."""
        with (self.folder / "metrics.csv").open() as file:
            return [row | {"audio_hours_per_hour": ""} for row in csv.DictReader(file)]

    def total(self, column):
        return sum(int(row[column] or 0) for row in self.metrics())

    def legacy(self):
        """Everything that a finished run leaves to later stages and to its user."""
        return {
            "files": sorted(path.name for path in self.folder.iterdir()),
            "scratch": list(self.folder.rglob(".partial*")),
            "digest": json.loads((self.folder / "stage.json").read_text())["digest"],
            "weights": {name: w.tolist() for name, w in self.checkpoint()["weights"].items()},
            "snapshots": {path.name: path.read_bytes() for path in self.folder.glob("snapshots/*")},
            "metrics": self.metrics(),
            "model": (self.exp / "model/weights.safetensors").read_bytes(),
        }


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _main(argv, exp, chosen, env):
    os.setsid()
    os.environ.update(env)
    os.dup2(os.open(f"{exp}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from asr.cli.main import main
    from asr.train import launch
    from tests.train import faults

    # Forked ranks and loader workers start quickly too, and inherit the faults.
    multiprocessing.set_start_method("fork", force=True)
    launch._PROCESSES = multiprocessing.get_context("fork")
    faults.trace(Path(f"{exp}.trace"))
    for name, *arguments in chosen:
        getattr(faults, name)(*arguments)
    sys.exit(main(argv))
