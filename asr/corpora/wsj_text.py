"""The Wall Street Journal's text: transcripts under Kaldi's rules, and the language-model text."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import ncompress

from asr.errors import UserError
from asr.files import read_lines

_DOT_LINE = re.compile(r"(?P<text>.*)\((?P<id>\w{8})\)\s*")
# A noise within a neighbouring word, the start or end of a long noise, a cut, or a pause.
_UNSPOKEN = re.compile(r"\[<\w+\]|\[\w+>\]|.*\[\w+/\]|.*\[/\w+\]|~|\.", re.ASCII)
_NOISE = re.compile(r"\[\w+\]", re.ASCII)
_RETRACTED = re.compile(r"<([\w']+)>", re.ASCII)
_RESPELT = {"%PERCENT": "PERCENT", ".POINT": "POINT", "--DASH": "-DASH"}


def normalize(text: str) -> str:
    """What Kaldi's `normalize_transcript.pl "<NOISE>"` makes of a transcript."""
    tokens = text.upper().replace("\\", "").split()
    return " ".join(_spoken(token) for token in tokens if not _UNSPOKEN.fullmatch(token))


def _spoken(token: str) -> str:
    if _NOISE.search(token):
        return "<NOISE>"
    if retracted := _RETRACTED.fullmatch(token):
        return retracted[1]
    return _RESPELT.get(token, token)


def read_dot(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the lower-case id and the normalised text of each line of a `.dot` file."""
    for number, line in read_lines(path):
        if not (match := _DOT_LINE.fullmatch(line)):
            raise UserError(f"{path}:{number}: expected the words, then the id in round brackets")
        yield match["id"].lower(), normalize(match["text"])


def read_lm_text(path: Path) -> Iterator[str]:
    """Yield the upper-case sentences of a `.z` file, which Unix compress or gzip packed."""
    packed = path.read_bytes()
    unpack = gzip.decompress if packed.startswith(b"\x1f\x8b") else ncompress.decompress
    try:
        text = unpack(packed).upper().decode("latin-1")
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UserError(f"{path}: damaged compressed file; copy it again") from None
    return (line for line in text.splitlines() if line.strip() and "<" not in line)
