"""The ARPA text format of back-off n-gram models."""

import gzip
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asr.files import atomic
from asr.progress import track

# The markers that open every vocabulary, and their word ids.
MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, BEGIN, END = range(3)
MAX_ORDER = 6  # what KenLM reads, as pip builds it

_BLOCK_LINES = 100_000


@dataclass(frozen=True)
class Section:
    """The n-grams of one order. Each array is [n-grams]."""

    context: np.ndarray  # the row of all but the last word in the section before
    word: np.ndarray
    probability: np.ndarray
    backoff: np.ndarray | None  # the highest order has none


def write_arpa(path: Path, words: Sequence[str], sections: Sequence[Section]) -> None:
    """Write a model, gzipped if named `.gz`. The same model always gives the same bytes."""
    chunks = (text.encode() for text in _format(np.array(words, dtype=object), sections))
    with atomic(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=2, fileobj=file, mtime=0) as packed:
                packed.writelines(chunks)
        else:
            file.writelines(chunks)


def _format(words: np.ndarray, sections: Sequence[Section]) -> Iterator[str]:
    yield "\\data\\\n"
    for order, section in enumerate(sections, 1):
        yield f"ngram {order}={len(section.word)}\n"
    for order, section in enumerate(sections, 1):
        yield f"\n\\{order}-grams:\n"
        for start in track(range(0, len(section.word), _BLOCK_LINES), f"Writing {order}-grams"):
            yield _format_block(words, sections[:order], slice(start, start + _BLOCK_LINES))
    yield "\n\\end\\\n"


def _format_block(words: np.ndarray, sections: Sequence[Section], block: slice) -> str:
    """Lines of the last section, made by one `%`, which is much faster than one for each line."""
    last = sections[-1]
    columns: list[np.ndarray] = []
    rows: slice | np.ndarray = block
    for section in reversed(sections):
        columns.insert(0, words[section.word[rows]])
        rows = section.context[rows]
    columns.insert(0, np.log10(last.probability[block]))
    line = "%.7f\t" + " ".join(["%s"] * len(sections))
    if last.backoff is not None:
        columns.append(np.log10(last.backoff[block]))
        line += "\t%.7g"
    return (f"{line}\n" * len(columns[0])) % tuple(np.column_stack(columns).ravel().tolist())
