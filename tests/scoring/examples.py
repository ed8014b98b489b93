"""Results to tabulate, without decoding anything."""

import json

from msgspec.structs import replace

from asr.scoring.metrics import score
from asr.scoring.results import Result, Results, System, write_results

SCORE = score({"u": "a b"}, {"u": "a c"})

# The paper's Table 2: test-clean offline and streaming, then test-other.
TABLE_2 = {
    "A": (2.1, 3.6, 5.1, 9.4),
    "B": (2.6, 2.9, 5.8, 6.8),
    "C": (2.3, 2.6, 5.4, 6.6),
    "D": (2.0, 2.5, 4.8, 6.6),
    "F": (2.0, 2.4, 4.8, 6.5),
}


def result(system, wer, chunk_ms=None, **changes):
    offline = Result(
        system=system,
        test_set="test",
        chunk_ms=chunk_ms,
        left_ms=None,
        overlap=0,
        lm="none",
        score=replace(SCORE, wer=wer),
        latency_ms=None,
        lookahead_ms=45,
        rtf=0.01,
        hypotheses="hypotheses.jsonl",
        convention="none",
        data_fingerprint="f1",
    )
    streaming = {"left_ms": 1280, "overlap": 0.5, "latency_ms": 480} if chunk_ms else {}
    return replace(offline, **streaming | changes)


def table_2():
    cells = [(name, chunk) for name in ("test-clean", "test-other") for chunk in (None, 640)]
    return [
        result(system, wer, chunk_ms, test_set=name, lm="4-gram + Transformer")
        for system, rates in TABLE_2.items()
        for wer, (name, chunk_ms) in zip(rates, cells, strict=True)
    ]


def results(rows, baseline=None, metrics=None, code_version="1.2.3"):
    systems = {row.system: System("", {"layers": 12}, metrics) for row in rows}
    return Results(code_version=code_version, systems=systems, baseline=baseline, results=rows)


def experiment(folder, rows, pairs=(("a b", "a c"),), **options):
    """Write an experiment whose hypothesis file holds the (reference, hypothesis) `pairs`."""
    write_results(folder, results(rows, **options))
    lines = [
        json.dumps({"id": f"u{n}", "speaker": None, "text": heard, "reference": said}) + "\n"
        for n, (said, heard) in enumerate(pairs)
    ]
    (folder / "hypotheses.jsonl").write_text("".join(lines))
    return folder


def figures(markdown, system):
    """The cells of a system's rows, from left to right and top to bottom, without its name."""
    rows = [line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|")]
    own = [row[1:] for row in rows if row[0].strip() == system]
    return [part.strip() for row in own for cell in row for part in cell.split(" / ")]
