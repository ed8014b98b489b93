"""The flags that the recognising commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asr.recognize.recognizer import Recognizer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a model folder")
    add("--chunk-ms", type=float, help="stream in chunks of this length (default: offline)")
    add("--left-ms", type=float, help="a stream's left context (default: 1280)")
    add("--overlap", type=float, default=0.0, help="the share of a chunk that is look-ahead")
    add("--beam", type=int, default=50, help="1 without an LM is greedy (default: 50)")
    add("--lm", help="an ARPA or KenLM file, or `none` (default: the model's own, if it has one)")
    add("--lm-weight", type=float, help="default: the model's tuned one, or 0.5 with --lm")
    add("--word-bonus", type=float, help="default: the model's tuned one, or 1 with --lm")
    add("--rescore", action="store_true", help="add the second pass that the model holds")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def load_recognizer(args: argparse.Namespace) -> "Recognizer":
    from asr.recognize.recognizer import load

    return load(
        args.model,
        device=args.device,
        beam=args.beam,
        lm={None: True, "none": False}.get(args.lm, args.lm),
        lm_weight=args.lm_weight,
        word_bonus=args.word_bonus,
        rescore=args.rescore,
    )
