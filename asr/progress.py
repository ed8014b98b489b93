"""Progress bars, on standard error and only on a terminal."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: float | None = None) -> Iterable[T]:
    from rich import console, progress

    stderr = console.Console(stderr=True)
    if not stderr.is_terminal:
        return items
    return progress.track(items, description, total, console=stderr, transient=True)
