"""What recognition returns. Times are in seconds from the recording's start."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from asr.search.hypothesis import Hypothesis

if TYPE_CHECKING:
    from asr.data.packing import FrameGrid


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    score: float  # what the search ranks by: a natural log-probability, plus any bonuses


@dataclass(frozen=True, slots=True)
class Segment:
    """One utterance, of at least one word. `alternatives` is its n-best list, if that is asked."""

    text: str
    start: float
    end: float
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """Text and words are joined only on demand, so a long stream's chunks do not get slower."""

    segments: tuple[Segment, ...] = ()

    @cached_property
    def text(self) -> str:
        return " ".join([segment.text for segment in self.segments])

    @cached_property
    def words(self) -> tuple[Word, ...]:
        return tuple(word for segment in self.segments for word in segment.words)


class Event(NamedTuple):
    """A partial result replaces the last partial one. A final one does too, and is for good."""

    kind: Literal["partial", "final"]
    segment: Segment | None  # None takes back the partial text


def segments_of(
    ranked: Sequence[Hypothesis], start: int, grid: "FrameGrid", n_best: int = 1
) -> tuple[Segment, ...]:
    """The segment of a clip that begins at sample `start`, or none if it has no words."""

    def seconds(frame: int) -> float:
        return (start + frame * grid.hop) / grid.rate

    best = ranked[0]
    words = tuple(
        Word(word.text, seconds(word.start_frame), seconds(word.end_frame), word.confidence)
        for word in best.words
    )
    if not words:
        return ()
    alternatives = tuple(Alternative(h.text, h.score) for h in ranked[:n_best] if n_best > 1)
    return (Segment(best.text, words[0].start, words[-1].end, words, alternatives),)
