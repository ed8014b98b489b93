"""Pack the audio of manifests into large files, for network file systems."""

import argparse
from pathlib import Path

from asr.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="MANIFEST", help="as `asr manifest` writes them")
    add("--out", required=True, type=Path, metavar="OUT.jsonl", help="audio goes into OUT.shards")
    add("--rate", type=int, default=16_000, metavar="HZ", help="the model's (default: 16000)")


def run(args: argparse.Namespace) -> None:
    from asr.corpora.shards import write_shards

    if args.out.suffix.lower() != ".jsonl":
        raise UserError(f"{args.out}: the manifest's name must end in .jsonl")
    if args.out.resolve() in [source.resolve(strict=True) for source in args.sources]:
        raise UserError(f"{args.out}: this would overwrite a source; choose another name")
    if not 1000 <= args.rate <= 192_000:
        raise UserError(f"--rate {args.rate} is not a sample rate in Hz; give one such as 16000")
    write_shards(args.sources, args.out, args.rate)
