"""Reading an ARPA file into a hash table, in one pass and without unpacking it to disk."""

import gzip
import re
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.errors import UserError
from asr.kernels import ngram_table
from asr.lm.arpa import MARKERS, MAX_ORDER, UNKNOWN
from asr.lm.binary import MAGIC
from asr.progress import track

MAX_NGRAMS = 1_000_000_000  # the table's places are numbered in 31 bits
_PLACES_PER_NGRAM = 1.5
_BLOCK_BYTES = 1 << 22
_HEADER_LINES, _HEADER_LINE_BYTES = 1000, 4096
_UNLISTED_UNKNOWN = (1, -100.0, 0.0)  # KenLM's score for <unk> in a model without it


class Ngrams(NamedTuple):
    order: int
    words: list[str]  # MARKERS first
    codes: np.ndarray  # [words]
    unigrams: np.ndarray  # log10 [words]
    table: np.ndarray  # ngram_table.ENTRY [places]


def read_arpa(path: Path) -> Ngrams:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return _read(file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: damaged gzip file ({error}); fetch it again") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: its words are not UTF-8; save it as UTF-8") from None
    except MemoryError:
        raise UserError(f"{path}: its n-grams do not fit in memory; use a pruned LM") from None
    except ValueError as error:
        raise UserError(
            f"{path}: not an ARPA or KenLM binary model ({error}); make one with `asr lm`"
        ) from None


def _read(file: BufferedIOBase) -> Ngrams:
    declared = _read_header(file)
    table = np.zeros(int(_PLACES_PER_NGRAM * sum(declared)) + 2, ngram_table.ENTRY)
    missing = dict(enumerate(declared, 1))
    unigrams: dict[str, tuple[int, float, float]] = {}
    for order, text in track(_blocks(file), "Reading the LM"):
        if order not in missing:
            raise ValueError(f"its header announces no {order}-grams")
        entries = _parse(text, order)
        missing[order] -= len(entries)
        if missing[order] < 0:
            raise ValueError(f"it has more {order}-grams than its header says")
        ngram_table.insert(table, entries)
        if order == 1:
            listed = [line.split()[1].decode() for line in text.split(b"\n") if line.strip()]
            unigrams.update(zip(listed, entries.tolist(), strict=True))
    if any(missing.values()):
        raise ValueError("it has fewer n-grams than its header says, so it may be cut off")
    unknown = unigrams.setdefault(MARKERS[UNKNOWN], unigrams.pop("<UNK>", _UNLISTED_UNKNOWN))
    ngram_table.insert(table, np.array([unknown], ngram_table.ENTRY))
    if not unigrams.keys() >= set(MARKERS):
        raise ValueError("it lacks <s> or </s>")
    words = [*MARKERS, *(word for word in unigrams if word not in MARKERS)]
    entries = np.array([unigrams[word] for word in words], ngram_table.ENTRY)
    return Ngrams(len(declared), words, entries["key"].copy(), entries["log10"], table)


def _read_header(file: BufferedIOBase) -> list[int]:
    """The number of n-grams of each order. Reads up to the first unigram."""
    declared = []
    for _ in range(_HEADER_LINES):
        line = file.readline(_HEADER_LINE_BYTES).strip()
        if line.startswith(MAGIC):
            raise ValueError("KenLM cannot map a gzipped binary: unpack it")
        if count := re.fullmatch(rb"ngram\s+\d+\s*=\s*(\d+)", line):
            declared.append(int(count[1]))
        elif line == b"\\1-grams:":
            if not 2 <= len(declared) <= MAX_ORDER:
                raise ValueError(f"its order is {len(declared)}, not 2 to {MAX_ORDER}")
            if sum(declared) > MAX_NGRAMS:
                raise ValueError(f"it announces more than {MAX_NGRAMS:,} n-grams")
            return declared
    raise ValueError("it has no header")


def _blocks(file: BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    """Whole lines of n-grams, with their order."""
    order = 1
    while block := file.read(_BLOCK_BYTES):
        text, *sections = b"".join([b"\n", block, file.readline()]).split(b"\n\\")
        yield order, text
        for section in sections:
            heading, _, text = section.partition(b"\n")
            if heading.strip() == b"end\\":
                file.read(_BLOCK_BYTES)  # gzip compares its checksum only at the very end
                return
            if not (number := re.fullmatch(rb"(\d+)-grams:\s*", heading)):
                raise ValueError(f"{_quoted(heading)} is no section")
            order = int(number[1])
            yield order, text
    raise ValueError("it has no \\end\\, so it may be cut off")


def _parse(text: bytes, order: int) -> np.ndarray:
    text += b"\n"
    data = np.frombuffer(text, np.uint8)
    entries = np.empty(np.count_nonzero(data == ord("\n")), ngram_table.ENTRY)
    filled, fault = ngram_table.parse(data, order, entries)
    if fault >= 0:
        raise ValueError(f"{_quoted(text[fault:])} is no {order}-gram")
    return entries[:filled]


def _quoted(text: bytes) -> str:
    return repr(text[:80].partition(b"\n")[0].decode(errors="replace"))
