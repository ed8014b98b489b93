"""Estimate an n-gram language model from text."""

import argparse
import unicodedata
from pathlib import Path

from asr.errors import UserError
from asr.files import read_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text", type=Path, metavar="TEXT", help="one sentence per line, without ids; may be .gz"
    )
    parser.add_argument("out", type=Path, metavar="OUT.arpa", help="gzipped if named .arpa.gz")
    parser.add_argument("--order", type=int, default=4, metavar="N", help="2 to 6 (default: 4)")
    parser.add_argument(
        "--pieces", type=Path, metavar="MODEL", help="model this model's subword pieces, not words"
    )


def run(args: argparse.Namespace) -> None:
    from asr.data.tokenizer import END, Tokenizer
    from asr.lm.kneser_ney import estimate
    from asr.lm.pieces import as_pieces

    # The name also keeps swapped arguments from overwriting the text.
    if not args.out.name.lower().endswith((".arpa", ".arpa.gz")):
        raise UserError(f"{args.out}: the output is an ARPA file; name it .arpa or .arpa.gz")
    _, first = next(read_lines(args.text), (0, ""))
    if first.startswith(('{"', "\\data\\")):
        raise UserError(f"{args.text}: a manifest or a model, not text; give one sentence per line")
    sentences = (unicodedata.normalize("NFC", line) for _, line in read_lines(args.text))
    if args.pieces is None:
        estimate(sentences, args.out, args.order)
        return
    if not (file := args.pieces / "tokenizer.model").is_file():
        raise UserError(
            f"{args.pieces}: not a model folder (no {file.name}); give one such as EXP/model"
        )
    tokenizer = Tokenizer.load(file)
    text = as_pieces(sentences, tokenizer, args.text)
    estimate(text, args.out, args.order, tokenizer.pieces[END + 1 :])
