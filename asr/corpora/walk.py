"""Listing the files of a corpus, which users often put together from symbolic links."""

import os
from collections.abc import Iterator
from pathlib import Path


def walk_files(folder: Path) -> Iterator[str]:
    """Yield the sorted relative paths of the files that are not hidden, following links."""
    return _walk(str(folder), "", frozenset())


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in ancestors:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name
