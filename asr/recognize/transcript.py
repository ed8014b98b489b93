"""What recognition returns."""

from dataclasses import dataclass

from asr.search.hypothesis import Hypothesis


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float  # seconds
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    text: str
    words: tuple[Word, ...]

    @classmethod
    def of(cls, hypothesis: Hypothesis, frame_ms: float) -> "Transcript":
        words = tuple(
            Word(
                w.text, w.start_frame * frame_ms / 1000, w.end_frame * frame_ms / 1000, w.confidence
            )
            for w in hypothesis.words
        )
        return cls(hypothesis.text, words)
