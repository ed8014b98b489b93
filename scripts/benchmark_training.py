"""Time a training step of the 12x512x8 model beside SpeechBrain's and ESPnet's, and print a table.

It runs on a GPU if there is one. Given a manifest, it also times `asr train` and its loader.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import torch
from msgspec.structs import replace
from training_benchmark.command import Command
from training_benchmark.steps import Row, Timing, time_row

from asr.model.chunking import FULL_CONTEXT
from asr.model.config import ModelConfig

BASELINE, OURS = Row("SpeechBrain", "speechbrain"), Row("ours")
WIDE = ModelConfig(subsampling_kind="wide", subsampling_channels=512)
IMPORTED = replace(WIDE, positions="relative", convolution_norm="fixed")
ROWS = [
    BASELINE,
    Row("SpeechBrain, compiled", "speechbrain", compiled=True),
    Row("ESPnet, full context", "espnet2"),
    Row("ESPnet, full context, compiled", "espnet2", compiled=True),
    OURS,
    Row("ours, CUDA graphs", cuda_graphs=True),
    Row("ours, ESPnet's subsampling", model=WIDE),
    Row("ours, imported from ESPnet", model=IMPORTED),
    Row("ours, full context", chunking=FULL_CONTEXT),
]


def print_table(batch_seconds: float, count: int, device: torch.device) -> dict[Row, Timing]:
    gpu = device.type == "cuda"
    print(
        f"\n| {batch_seconds:,g} s batches | audio s per {'s' if gpu else 'CPU s'} "
        "| x SpeechBrain | peak GiB | warm-up s | parameters |"
    )
    print("| --- |" + " ---: |" * 5)
    timings: dict[Row, Timing] = {}
    for row in ROWS:
        if not gpu and (row.compiled or row.cuda_graphs):
            continue
        if row.peer and not find_spec(row.peer):
            print(f"| {row.name} | not installed |")
            continue
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                timings[row] = found = pool.submit(
                    time_row, row, batch_seconds, count, device
                ).result()
        except Exception as error:  # a peer may not compile, and a batch may not fit
            print(f"| {row.name} | failed: {error!r:.200} |", flush=True)
            continue
        ratio = f"{found.rate / timings[BASELINE].rate:.2f}" if BASELINE in timings else ""
        print(
            f"| {row.name} | {found.rate:,.{0 if gpu else 2}f} | {ratio} | {found.peak_gib:.1f} "
            f"| {found.warm_up_seconds:.0f} | {found.parameters / 1e6:.0f} M |",
            flush=True,
        )
    return timings


def print_command(manifest: Path, batch_seconds: float, device: str, bare: Timing | None) -> None:
    gpu = device == "cuda"
    print(f"\n`asr train` with {batch_seconds:,g} s batches, by the wall clock:\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        command = Command(manifest, batch_seconds, device, Path(scratch))
        for cache in ("cold", "warm") if gpu else ("cold",):
            run = command.train(logs=15, steps_per_log=20) if gpu else command.train(3, 2)
            share = f" ({run.rate / bare.wall_rate:.0%} of the bare step)" if bare else ""
            print(
                f"- {cache}: first update after {run.start_up_seconds:.0f} s, then {run.rate:,.1f} "
                f"audio s per s{share}; loss {run.first_loss:.2f} to {run.last_loss:.2f}",
                flush=True,
            )
        print(f"- the loader alone: {command.loader_rate():,.0f} audio s per CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, nargs="?", help="some hours of transcribed speech")
    parser.add_argument(
        "--batch-seconds", type=float, nargs="+", help="default: 1000 200 on a GPU, 40 on the CPU"
    )
    args = parser.parse_args()
    if args.manifest and not args.manifest.is_file():
        parser.error(f"{args.manifest}: no such file; write one with `asr manifest`")
    gpu = torch.cuda.is_available()
    device = torch.device("cuda" if gpu else "cpu")
    machine = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} thread(s)"
    print(f"{machine}, torch {torch.__version__}")
    sizes = args.batch_seconds or ([1000, 200] if gpu else [40])
    tables = [print_table(seconds, 10 if gpu else 3, device) for seconds in sizes]
    if args.manifest:
        print_command(args.manifest.resolve(), sizes[0], device.type, tables[0].get(OURS))


if __name__ == "__main__":
    main()
