"""The paper's table of word error rates, and the list of results behind it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean

import msgspec

from asr.errors import UserError
from asr.scoring.formats import Column, Group, Table, printable, single, to_markdown
from asr.scoring.results import SWEEP_LABELS, Result, Results

OFFLINE, STREAMING = "offline", "streaming"


@dataclass(frozen=True)
class Row:
    """A system with one LM and one streaming setting. `cells` is keyed by test set and mode."""

    system: str
    lm: str
    setting: str
    cells: dict[tuple[str, str], Result]

    def wer(self, test_set: str, mode: str) -> float | None:
        cell = self.cells.get((test_set, mode))
        return cell.score.wer if cell else None

    def mean(self, mode: str, figure: Callable[[Result], float | None]) -> float | None:
        return _mean([figure(cell) for (_, kind), cell in self.cells.items() if kind == mode])


def markdown(results: Results) -> str:
    """The tables of `main_tables`, aligned for a terminal."""
    return "\n".join(map(to_markdown, main_tables(results).values()))


def main_tables(results: Results) -> dict[str, Table]:
    """The WER table and a table for each sweep, those that have figures, by file name."""
    separated, clashes = separate_test_sets(results.results)
    tables = {}
    if cells := [result for result in separated if result.sweep is None]:
        tables["wer"] = _wer_table(cells, results.baseline)
    for sweep, label in SWEEP_LABELS.items():
        if points := [result for result in separated if result.sweep == sweep]:
            tables[f"sweep-{sweep}"] = _sweep_table(points, label)
    if clashes:
        next(iter(tables.values())).notes.extend(clashes)
    return tables


def degradation(row: Row, test_set: str) -> float | None:
    """(streaming - offline) / streaming, in percent."""
    return _reduction(row.wer(test_set, STREAMING), row.wer(test_set, OFFLINE))


def werr(row: Row, baseline: Row | None, modes: Sequence[str]) -> float | None:
    """(baseline - new) / baseline, in percent: the mean over the baseline's cells of `modes`."""
    if baseline is None or baseline is row:
        return None
    cells = [cell for cell in baseline.cells if cell[1] in modes]
    return _mean([_reduction(baseline.wer(*cell), row.wer(*cell)) for cell in cells])


def _reduction(before: float | None, after: float | None) -> float | None:
    if before is None or after is None:
        return None
    if before == after:
        return 0.0
    return 100 * (before - after) / before if before else None


def _mean(values: Sequence[float | None]) -> float | None:
    """None unless every value is known: a mean of fewer cells would be another figure."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def separate_test_sets(results: list[Result]) -> tuple[list[Result], list[str]]:
    """Number the test sets that share a name but not their data or convention; add a note each."""
    kinds = dict.fromkeys((r.test_set, r.data_fingerprint, r.convention) for r in results)
    uses, seen = Counter(name for name, _, _ in kinds), Counter[str]()
    names, notes = {}, []
    for name, fingerprint, convention in kinds:
        seen[name] += 1
        label = f"{name} ({seen[name]})" if uses[name] > 1 else name
        names[name, fingerprint, convention] = label
        if label != name:
            notes.append(
                f"{label} has the data fingerprint {fingerprint} and the convention {convention}, "
                f"so it is not compared with other sets named {name}."
            )
    return [
        msgspec.structs.replace(r, test_set=names[r.test_set, r.data_fingerprint, r.convention])
        for r in results
    ], notes


def _wer_table(cells: list[Result], baseline: str | None) -> Table:
    rows = _rows(cells)
    modes = [m for m in (OFFLINE, STREAMING) if any(_mode(cell) == m for cell in cells)]
    settings = list(dict.fromkeys(cell.setting for cell in cells if cell.setting))
    labels = [single("System", [r.system for r in rows]), single("LM", [r.lm for r in rows])]
    if len(settings) > 1:
        numbers = [f"S{settings.index(r.setting) + 1}" if r.setting else None for r in rows]
        labels.append(single("Setting", numbers))
    names = dict.fromkeys(cell.test_set for cell in cells)
    test_sets = [_test_set_group(rows, name, modes) for name in names]
    gains = _werr_groups(rows, baseline, modes)
    notes = ["Word error rates are in percent."]
    if len(modes) > 1:
        notes[0] += " Degradation (degr.) is (streaming - offline) / streaming."
    if gains:
        notes.append(
            f"WERR is (baseline - new) / baseline, averaged over cells, against {baseline} "
            "with the same LM."
        )
    notes += _streaming_notes(cells, settings)
    if missing := sum(cell.score.missing for cell in cells):
        notes.append(f"Missing hypotheses, counted as deletions: {missing}.")
    pairs = [test_sets[start : start + 2] for start in range(0, len(test_sets), 2)]
    return Table(labels, [*pairs, gains + _speed_groups(rows, modes)], notes)


def _mode(result: Result) -> str:
    return STREAMING if result.setting else OFFLINE


def _rows(results: list[Result]) -> list[Row]:
    """A system's offline cells repeat in the row of each of its streaming settings."""
    found: dict[tuple[str, str], dict[str, dict]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        cells = found[result.system, result.lm][result.setting]
        if cells.setdefault((result.test_set, _mode(result)), result) is not result:
            raise UserError(
                f"{result.system} has two {_mode(result)} results on {result.test_set} with the "
                "same settings; give each test set and system its own name"
            )
    rows = []
    for (system, lm), settings in found.items():
        offline = settings.pop("", {})
        rows += [Row(system, lm, s, offline | own) for s, own in (settings or {"": {}}).items()]
    systems = list(dict.fromkeys(row.system for row in rows))
    return sorted(rows, key=lambda row: systems.index(row.system))


def _test_set_group(rows: list[Row], name: str, modes: list[str]) -> Group:
    columns = [Column(mode, [row.wer(name, mode) for row in rows], "{:.2f}") for mode in modes]
    if len(modes) > 1:
        columns.append(Column("degr.", [degradation(row, name) for row in rows], "{:z.1f}%"))
    return Group(name, columns)


def _werr_groups(rows: list[Row], baseline: str | None, modes: list[str]) -> list[Group]:
    baselines = {(row.lm, row.setting): row for row in rows if row.system == baseline}
    if not baselines or len(baselines) == len(rows):
        return []
    spans = {"all": modes, STREAMING: [STREAMING]} if len(modes) > 1 else {modes[0]: modes}
    pairs = [(r, baselines.get((r.lm, r.setting)) or baselines.get((r.lm, ""))) for r in rows]
    columns = [
        Column(name, [werr(row, base, span) for row, base in pairs], "{:z.1f}%")
        for name, span in spans.items()
    ]
    return [Group("WERR", columns)]


def _speed_groups(rows: list[Row], modes: list[str]) -> list[Group]:
    groups = []
    if STREAMING in modes:
        measures = {"wait": "latency_ms", "word delay": "word_delay_ms"}
        columns = [Column(name, _means(rows, field), "{:z.0f}") for name, field in measures.items()]
        groups.append(Group("Latency, ms", columns))
        groups.append(
            Group("Emitting", [Column("chunk", _means(rows, "emission_chunk"), "{:.1f}")])
        )
    factors = [Column(m, [r.mean(m, lambda c: c.rtf) for r in rows], "{:.4f}") for m in modes]
    return [*groups, Group("Real-time factor", factors)]


def _means(rows: list[Row], field: str) -> list[float | None]:
    return [row.mean(STREAMING, attrgetter(field)) for row in rows]


def _streaming_notes(cells: list[Result], settings: list[str]) -> list[str]:
    if not settings:
        return []
    names = ["Streaming"] if len(settings) == 1 else [f"S{n + 1}" for n in range(len(settings))]
    lookaheads = sorted({cell.lookahead_ms for cell in cells if cell.setting})
    return [
        *(f"{name}: {setting}." for name, setting in zip(names, settings, strict=True)),
        "The wait is a frame's mean wait for its chunk; the front end looks a further "
        f"{' or '.join(f'{ms:g}' for ms in lookaheads)} ms ahead.",
        "Word delay runs from a word's end until a live stream has settled on it, in the "
        "emitting chunk.",
    ]


def _sweep_table(points: list[Result], label: str) -> Table:
    rows: dict[tuple[str, str, str], dict[float, float]] = defaultdict(dict)
    for point in points:
        rows[point.system, point.lm, point.test_set][point.swept_value] = point.score.wer
    labels = list(map(single, ("System", "LM", "Test set"), zip(*rows, strict=True)))
    columns = [
        Column(tick_label(value), [row.get(value) for row in rows.values()], "{:.2f}")
        for value in sorted({point.swept_value for point in points})
    ]
    note = f"Word error rates in percent. {fixed_settings(points)}".strip()
    return Table(labels, [[Group(label, columns)]], [note])


def tick_label(swept_value: float) -> str:
    return "full" if swept_value == math.inf else f"{swept_value:g}"


def fixed_settings(points: list[Result]) -> str:
    """A sentence on what a sweep holds still, system by system where they differ."""
    systems = defaultdict(set)
    for point in points:
        if point.setting:
            systems[point.setting].add(printable(point.system))
    if len(systems) > 1:
        return " ".join(f"{', '.join(sorted(names))}: {held}." for held, names in systems.items())
    return "".join(f"With {held}." for held in systems)


def detail_table(results: list[Result], code_versions: dict[str, str]) -> Table:
    """A row per result, sweep points included, with all that is recorded about it."""

    def column(heading: str, attribute: str, number_format: str = "") -> Group:
        return single(heading, list(map(attrgetter(attribute), results)), number_format)

    labels = [column("System", "system"), column("Test set", "test_set"), column("LM", "lm")]
    interval = [
        Column(name, [result.score.wer_interval[end] for result in results], "{:.2f}")
        for end, name in enumerate(("low", "high"))
    ]
    counts = ("words", "substitutions", "deletions", "insertions", "utterances", "missing")
    groups = [
        column("Sweep", "sweep"),
        column("Chunk ms", "chunk_ms", "{:g}"),
        column("Overlap", "overlap", "{:g}"),
        column("Left ms", "left_ms", "{:g}"),
        column("WER", "score.wer", "{:.2f}"),
        Group("95% interval", interval),
        column("CER", "score.cer", "{:.2f}"),
        *(column(name.capitalize(), f"score.{name}", "{}") for name in counts),
        column("Latency ms", "latency_ms", "{:g}"),
        column("Word delay ms", "word_delay_ms", "{:.0f}"),
        column("Emitting chunk", "emission_chunk", "{:.2f}"),
        column("Look-ahead ms", "lookahead_ms", "{:g}"),
        column("Real-time factor", "rtf", "{:.4f}"),
        column("Convention", "convention"),
        column("Data fingerprint", "data_fingerprint"),
        single("Code version", [code_versions[result.system] for result in results]),
    ]
    return Table(labels, [groups])
