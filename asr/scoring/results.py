"""`results.json`: what an experiment measured, and on which code, settings and data."""

import math
from pathlib import Path
from typing import Any, Literal

import msgspec

from asr.errors import UserError
from asr.files import write_json
from asr.scoring.metrics import Score

FILE_NAME = "results.json"
FORMAT_VERSION = 1

Sweep = Literal["chunk", "overlap", "left"]
SWEEP_LABELS: dict[Sweep, str] = {
    "chunk": "Chunk size (ms)",
    "overlap": "Overlap (%)",
    "left": "Left context (ms)",
}


class Result(msgspec.Struct, kw_only=True):
    """One decoding of one test set."""

    system: str
    test_set: str
    chunk_ms: float | None  # None is offline
    left_ms: float | None  # None is unlimited
    overlap: float
    lm: str
    score: Score
    latency_ms: float | None  # a frame's mean wait for its chunk
    word_delay_ms: float | None = None  # from a word's end until a live stream has settled on it
    emission_chunk: float | None = None  # the mean index of the chunk in which that happens
    lookahead_ms: float  # the front end's own
    rtf: float
    hypotheses: str  # JSON Lines of id, speaker, text and reference; relative to results.json
    convention: str
    data_fingerprint: str
    sweep: Sweep | None = None  # a point of this sweep, not a cell of the table

    @property
    def setting(self) -> str:
        """The streaming setting in words, less the part that a sweep varies; empty if offline."""
        if self.chunk_ms is None:
            return ""
        left = "full" if self.left_ms is None else f"{self.left_ms:g} ms"
        parts = {
            "chunk": f"{self.chunk_ms:g} ms chunks",
            "overlap": f"{100 * self.overlap:g}% overlap",
            "left": f"{left} left context",
        }
        return ", ".join(text for name, text in parts.items() if name != self.sweep)

    @property
    def swept_value(self) -> float:
        """A sweep point's place on its axis; full context is infinite."""
        if self.sweep == "overlap":
            return 100 * self.overlap
        length_ms = self.chunk_ms if self.sweep == "chunk" else self.left_ms
        return math.inf if length_ms is None else length_ms


class System(msgspec.Struct):
    description: str
    config: dict[str, Any]
    metrics: str | None = None  # the training CSV, relative to results.json


class Results(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    code_version: str
    systems: dict[str, System]
    baseline: str | None = None  # the system that WERR is measured against
    results: list[Result]


class _Version(msgspec.Struct):
    format_version: int = FORMAT_VERSION


def read_results(exp_dir: Path) -> Results:
    path = exp_dir / FILE_NAME
    if not path.is_file():
        raise UserError(f"{path}: not found; name a folder written by `asr run` or `asr evaluate`")
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).format_version
        if version != FORMAT_VERSION:
            raise UserError(f"{path}: format {version} is unknown; update dcconv-asr")
        return msgspec.json.decode(text, type=Results)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: not a results file ({error}); evaluate again") from None


def write_results(exp_dir: Path, results: Results) -> None:
    write_json(exp_dir / FILE_NAME, results)
