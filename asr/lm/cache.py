"""Arrays that are slow to derive from an LM file, kept on disk and memory-mapped."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asr.files import atomic, flush_to_disk

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

MIN_BYTES = 1 << 20  # a smaller file is read again in a moment
_LAYOUT = 1  # raise it with any change to what the arrays mean
_KEEP_SECONDS = 30 * 24 * 3600


def cached(source: Path, derive: Callable[[], Arrays]) -> Arrays:
    """What `derive` gives, which is called only if `source` is small, new or changed."""
    status = source.stat()
    if status.st_size < MIN_BYTES:
        return derive()
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dcconv-asr" / "lm"
    name = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]
    folder = root / f"{name}-{status.st_size}-{status.st_mtime_ns}-{_LAYOUT}"
    try:
        return _load(folder)
    except (OSError, ValueError, EOFError):  # absent or damaged
        shutil.rmtree(folder, ignore_errors=True)
    log.info("%s: indexing it once, into %s", source, root)
    arrays = derive()
    try:
        _evict(root, name, folder)
        _save(folder, arrays)
    except OSError as error:
        if not folder.is_dir():  # else another process was quicker
            log.warning(
                "%s: not cached (%s); set XDG_CACHE_HOME to a folder with room", source, error
            )
    return arrays


def _load(folder: Path) -> Arrays:
    # Copy-on-write, because numba would compile everything again for read-only arrays.
    names = (folder / "names").read_text().split()
    arrays = {name: np.asarray(np.load(folder / f"{name}.npy", "c")) for name in names}
    if os.access(folder, os.W_OK):
        os.utime(folder)
    return arrays


def _save(folder: Path, arrays: Arrays) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name, array in arrays.items():
            np.save(scratch / name, array)
        (scratch / "names").write_text(" ".join(arrays))
        for file in scratch.iterdir():
            flush_to_disk(file)


def _evict(root: Path, name: str, current: Path) -> None:
    """Delete the arrays of the same file's earlier versions, and any that lay long unused."""
    for folder in root.glob("*"):
        unused = time.time() - folder.stat().st_mtime > _KEEP_SECONDS
        if unused or (folder.name.startswith(name) and folder != current):
            shutil.rmtree(folder, ignore_errors=True)
