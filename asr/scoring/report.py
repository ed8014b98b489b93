"""The tables, plots and page of one or several experiments."""

from collections.abc import Sequence
from pathlib import Path

from asr.files import write_text
from asr.scoring.results import read_results
from asr.scoring.tables import markdown


def write_report(exps: Sequence[Path], out: Path, baseline: str | None = None) -> None:
    write_text(out / "wer.md", markdown(read_results(exps[0])))
