"""Print the text of audio files."""

import argparse
from pathlib import Path

import msgspec

from asr.cli import recognition


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recognition.add_arguments(parser)
    parser.add_argument("audio", nargs="+", type=Path, help="files of any rate and channel count")
    parser.add_argument(
        "--format",
        choices=("txt", "json"),
        default="txt",
        help="a line per file; json has word times",
    )


def run(args: argparse.Namespace) -> None:
    for path in args.audio:
        path.stat()  # a missing file is reported before the model loads
    recognizer = recognition.load_recognizer(args)
    transcripts = recognizer.transcribe_many(args.audio, args.chunk_ms, args.left_ms, args.overlap)
    for path, transcript in zip(args.audio, transcripts, strict=True):
        record = {"audio_filepath": str(path), **msgspec.to_builtins(transcript)}
        line = transcript.text if args.format == "txt" else msgspec.json.encode(record).decode()
        print(line, flush=True)
