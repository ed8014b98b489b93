"""Start-up time and memory of `asr train data.name=ready` on manifests of many rows. Linux only.

The rows are made up, with 12 s and 30 words each, and all point into one file of noise. So this
measures the work per row, and not the disk. Memory is what each process holds for itself alone:
the pages of the memory-mapped index are shared, and the system may drop them at any time.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from asr.data.manifest import Utterance, write_manifest

RATE = 16_000
SETTINGS = (
    "data.name=ready model=2x64x4 model.layers=1 model.width=32 tokenizer.kind=bpe "
    "optim.update_seconds=24 trainer.accelerator=cpu trainer.workers=1 trainer.log_every_steps=1"
)


def rows(count: int, audio: Path) -> Iterator[Utterance]:
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 8))) for _ in range(3000)]
    texts = [" ".join(rng.choice(words, 30)) for _ in range(1000)]
    for number in range(count):
        name, text = f"speaker-{number // 300:06d}-{number:09d}", texts[number % len(texts)]
        yield Utterance(
            id=name, audio_filepath=str(audio), duration=11 + number % 3, text=text, offset=0
        )


def megabytes(pid: int, file: str, field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())
    return int(found[1]) // 1024 if found else 0


def run_for(updates: int, folder: Path) -> str:
    """Start or restart the run, and describe it once it has made `updates` updates."""
    metrics, began, peak = folder / "exp/trained/train/metrics.csv", time.monotonic(), 0
    metrics.unlink(missing_ok=True)
    places = f"data.train={folder}/train.jsonl", f"data.dev={folder}/dev.jsonl", f"exp={folder}/exp"
    command = [sys.executable, "-m", "asr", "train", *SETTINGS.split(), *places]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def wait_for(update: int) -> None:
        nonlocal peak
        while not metrics.exists() or metrics.read_text().count("\n") <= update:
            if process.poll() is not None:
                sys.exit(f"failed: {' '.join(command)}")
            peak = max(peak, megabytes(process.pid, "status", "RssAnon"))
            time.sleep(0.05)

    try:
        wait_for(1)
        times = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
        cpu, wall = sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), time.monotonic() - began
        worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        wait_for(updates)
        return (
            f"{cpu:.0f} CPU s ({wall:.0f} s) to the first update, peak {peak} MB; then "
            f"{megabytes(process.pid, 'status', 'RssAnon')} MB, and "
            f"{megabytes(worker, 'smaps_rollup', 'Private_Dirty')} MB more for a worker"
        )
    finally:
        process.kill()
        process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[300_000, 3_000_000])
    for count in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            noise = np.random.default_rng(0).uniform(-0.1, 0.1, 13 * RATE)
            soundfile.write(folder / "noise.wav", noise, RATE)
            write_manifest(folder / "train.jsonl", rows(count, folder / "noise.wav"))
            write_manifest(folder / "dev.jsonl", rows(2, folder / "noise.wav"))
            print(f"{count:,} rows, first start: {run_for(1, folder)}", flush=True)
            print(f"{count:,} rows, restart: {run_for(30, folder)}", flush=True)
            size = sum(path.stat().st_size for path in folder.glob("exp/tokenizer/*-index/*"))
            print(f"{count:,} rows, index: {size / 2**20:.0f} MB on disk", flush=True)


if __name__ == "__main__":
    main()
