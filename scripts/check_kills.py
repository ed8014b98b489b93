"""Kill `asr train` with SIGKILL again and again, and compare its result with an unbroken run's.

Every other kill waits for a checkpoint to be half written, and the rest come at random moments.
Further arguments are settings, such as trainer.devices=2.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SMALL = "recipe=demo model.layers=1 model.width=32 optim.epochs=2 optim.warmup_steps=10"
OFTEN = "validation.every_epochs=1 trainer.checkpoint_minutes=0 trainer.accelerator=cpu"


def start(exp: Path, settings: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "asr", "train", *f"{SMALL} {OFTEN}".split(), *settings]
    quiet = subprocess.DEVNULL
    return subprocess.Popen([*command, f"exp={exp}"], stdout=quiet, stderr=quiet)


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"the run ended early with status {process.returncode}; raise optim.epochs")
        time.sleep(0.0005)


def kill_once(exp: Path, settings: list[str], updates: int, during_save: bool) -> bool:
    """Kill the run after it has saved `updates` times. Return whether it died within a save."""
    folder, process = exp / "trained/train", start(exp, settings)
    last, stale = folder / "last.ckpt", set(folder.glob(".partial-*-last.ckpt"))
    versions: set[int] = set()

    def has_advanced() -> bool:
        versions.add(last.stat().st_mtime_ns if last.exists() else 0)
        return len(versions) > updates

    def is_saving() -> bool:
        return bool(set(folder.glob(".partial-*-last.ckpt")) - stale)

    wait_for(has_advanced, process)
    if during_save:
        wait_for(is_saving, process)
    else:
        time.sleep(random.uniform(0, 0.2))
    process.kill()
    process.wait()
    return is_saving()


def result(exp: Path) -> dict[str, object]:
    folder = exp / "trained/train"
    with (folder / "metrics.csv").open() as file:
        metrics = [row | {"audio_hours_per_hour": ""} for row in csv.DictReader(file)]
    return {
        "final weights": json.loads((folder / "stage.json").read_text())["digest"],
        "averaged model": (exp / "model/weights.safetensors").read_bytes(),
        "snapshots": {path.name: path.read_bytes() for path in folder.glob("snapshots/*")},
        "metrics": metrics,
        "file names": sorted(path.name for path in folder.iterdir()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, killed = Path(scratch, "whole"), Path(scratch, "killed")
        if start(whole, args.settings).wait():
            sys.exit("the unbroken run failed; run `asr train` with these settings to see why")
        in_saves = sum(
            kill_once(killed, args.settings, random.randint(1, 5), during_save=bool(number % 2))
            for number in range(args.kills)
        )
        start(killed, args.settings).wait()
        expected, found = result(whole), result(killed)
    print(f"{args.kills} kills, {in_saves} of them during a save")
    for name in expected:
        print(f"{name}: {'identical' if found[name] == expected[name] else 'DIFFERENT'}")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
