"""The counts behind each logged row, and the rules that stop a run which no longer learns."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import msgspec

from asr.errors import UserError

log = logging.getLogger(__name__)

PATIENCE_UPDATES = 20
_MOST_NAMED = 20


class Outcome(NamedTuple):
    """What one update did, summed over all devices."""

    amount: float
    tokens: float
    rows: float
    unreadable_rows: float
    save_requests: float
    stop_requests: float
    skipped: float
    losses: Sequence[float]


class Tally(msgspec.Struct):
    """A checkpoint holds it, so that a resumed run logs and stops as an uninterrupted one does."""

    # Since the last logged row:
    losses: list[float] = msgspec.field(default_factory=list)
    tokens: float = 0
    skipped_updates: int = 0
    skipped_rows: int = 0
    # Up by one with each bad update, and down by one with each good one:
    not_finite: int = 0
    unreadable: int = 0

    def add(self, outcome: Outcome) -> None:
        if not outcome.skipped:
            self.losses = [a + b for a, b in zip_longest(self.losses, outcome.losses, fillvalue=0)]
            self.tokens += outcome.tokens
        self.skipped_updates += bool(outcome.skipped)
        self.skipped_rows += int(outcome.unreadable_rows)
        self.not_finite = max(self.not_finite + (1 if outcome.skipped else -1), 0)
        mostly_unreadable = 2 * outcome.unreadable_rows > outcome.rows
        self.unreadable = max(self.unreadable + (1 if mostly_unreadable else -1), 0)

    def check(self, step: int, total_steps: int, unreadable_example: str) -> None:
        patience = min(PATIENCE_UPDATES, total_steps)
        if self.unreadable >= patience:
            raise UserError(
                f"most training audio is unreadable by update {step}; "
                f"once it is back, a rerun resumes. {unreadable_example}".rstrip()
            )
        if self.not_finite >= patience:
            raise UserError(
                f"the loss or its gradient is no longer finite by update {step}; "
                "lower optim.lr, or lengthen optim.warmup_steps"
            )

    def flush(self, loss_names: Sequence[str]) -> dict[str, float]:
        """The metrics since the last call. Losses are per token, and absent if none was finite."""
        per_token = (loss / self.tokens for loss in self.losses if self.tokens)
        metrics = dict(zip(loss_names, per_token, strict=False))
        metrics |= {"skipped_updates": self.skipped_updates, "skipped_rows": self.skipped_rows}
        self.losses, self.tokens, self.skipped_updates, self.skipped_rows = [], 0, 0, 0
        return metrics


class Unreadable:
    """Names each bad file once, and only the first few; the metrics count them all."""

    def __init__(self) -> None:
        self.latest = ""
        self._named: set[str] = set()

    def note(self, causes: Sequence[str]) -> None:
        for self.latest in causes:
            if self.latest not in self._named and len(self._named) < _MOST_NAMED:
                self._named.add(self.latest)
                log.warning("Skipped: %s", self.latest)
