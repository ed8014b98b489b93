"""Digests that tell whether data has changed."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from asr.corpora.threads import thread_map
from asr.data.manifest import Utterance

SAMPLE_BYTES = 4096


def digest(values: Iterable[object]) -> str:
    total = hashlib.blake2b(digest_size=16)
    for value in values:
        total.update(msgspec.msgpack.encode(value))
    return total.hexdigest()


def fingerprint(rows: Iterable[Utterance]) -> str:
    """A digest of ids, texts, times and audio content, whatever the files' paths and dates."""
    rows = list(rows)
    paths = dict.fromkeys(row.audio_filepath for row in rows)
    audio = dict(zip(paths, thread_map(_sample_content, paths, batch=256), strict=True))
    return digest(
        (r.id, r.text, float(r.duration), r.offset, r.channel, audio[r.audio_filepath])
        for r in rows
    )


def listing(paths: Iterable[Path]) -> str:
    """A digest of the names, sizes and dates of files, and of all the files under folders."""
    visited: set[tuple[int, int]] = set()
    return digest(entry for path in paths for entry in _walk(str(path.absolute()), visited))


def _sample_content(path: str) -> str:
    """A digest of a file's size and of a block from its start, its middle and its end."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the reads)
        size = os.fstat(file.fileno()).st_size
        starts = (0, size // 2, max(0, size - SAMPLE_BYTES))
        return digest([size, *(os.pread(file.fileno(), SAMPLE_BYTES, start) for start in starts)])


def _walk(path: str, visited: set[tuple[int, int]]) -> Iterator[tuple[object, ...]]:
    """Follow links, but enter no folder twice. A missing file is for preparation to report."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return
    if not stat.S_ISDIR(status.st_mode):
        yield os.fsencode(path), status.st_size, status.st_mtime_ns
    elif (status.st_dev, status.st_ino) not in visited:
        visited.add((status.st_dev, status.st_ino))
        with os.scandir(path) as entries:
            children = sorted(entry.path for entry in entries)
        for child in children:
            yield from _walk(child, visited)
