"""How a run's processes end: on request after a save, and never later than their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
Handler = Callable[..., Any] | int | None


def handle(numbers: Iterable[int], handler: Handler) -> dict[int, Handler]:
    """Return the handlers that were replaced. A signal that is ignored stays so."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in heeded}


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    previous = handle(numbers, handler)
    try:
        yield
    finally:
        for number, restored in previous.items():
            signal.signal(number, restored)


class StopRequest:
    """A signal handler that only takes note. A second Ctrl-C interrupts at once."""

    number = 0

    def __call__(self, number: int, _: object) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def exit(self) -> SystemExit:
        return SystemExit(128 + (self.number or signal.SIGTERM))


def exit_with_parent() -> None:
    """Even one that was killed, so that no orphan holds a device or writes into the experiment."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def start_loader_worker(_: int) -> None:
    """Slurm and terminals signal every process, but the last updates still need their batches."""
    handle(STOP_SIGNALS, signal.SIG_IGN)
    exit_with_parent()
