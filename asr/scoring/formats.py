"""A table of text and numbers, and its spelling as Markdown, LaTeX and CSV."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from rich.cells import cell_len

TERMINAL_COLUMNS = 120


@dataclass(frozen=True)
class Column:
    name: str
    values: Sequence[str | float | None]
    number_format: str = ""  # such as "{:.2f}"; a column without one holds text

    @property
    def cells(self) -> list[str]:
        spell = (self.number_format or "{}").format
        return ["-" if value is None else printable(spell(value)) for value in self.values]


@dataclass(frozen=True)
class Group:
    """Columns under one heading. A lone column needs no name of its own."""

    heading: str
    columns: list[Column]


@dataclass(frozen=True)
class Table:
    """Rows named by `labels`. A table too wide for a page is printed as one table per part."""

    labels: list[Group]
    parts: list[list[Group]]
    notes: list[str] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        return [*self.labels, *(group for part in self.parts for group in part)]

    @property
    def pages(self) -> list[list[Group]]:
        fits = cell_len(_markdown_lines(self.groups)[0]) <= TERMINAL_COLUMNS
        return [self.groups] if fits else [self._filled_rows(part) for part in self.parts]

    def _filled_rows(self, part: list[Group]) -> list[Group]:
        rows = zip(*(column.values for group in part for column in group.columns), strict=True)
        filled = [any(value is not None for value in row) for row in rows]
        return [
            Group(g.heading, [replace(c, values=[*compress(c.values, filled)]) for c in g.columns])
            for g in self.labels + part
        ]


def single(heading: str, values: Sequence[str | float | None], number_format: str = "") -> Group:
    return Group(heading, [Column("", values, number_format)])


def printable(text: str) -> str:
    """One line, with a space for each control character: no format that we write can hold them."""
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def to_markdown(table: Table) -> str:
    tables = ["\n".join(_markdown_lines(page)) for page in table.pages]
    return "\n\n".join([*tables, "\n".join(map(_markdown_note, table.notes))]).rstrip() + "\n"


def _markdown_note(note: str) -> str:
    width = TERMINAL_COLUMNS - 3  # leaves room for the bullet and one backslash
    lines = textwrap.wrap(
        _markdown_text(note), width, break_long_words=False, break_on_hyphens=False
    )
    # At a line's start, these would open a heading or a list.
    return "- " + "\n  ".join(re.sub(r"^(\d+(?=[.)] )|(?=[-+#=]))", r"\1\\", x) for x in lines)


def _markdown_lines(groups: list[Group]) -> list[str]:
    """Markdown has no spanning cells, so a group is one column with slashes inside."""
    subheadings = any(column.name for group in groups for column in group.columns)
    blocks = []
    for group in groups:
        right = bool(group.columns[0].number_format)
        columns = [[c.name, *c.cells] if subheadings else c.cells for c in group.columns]
        padded = [_pad([_markdown_text(cell) for cell in cells], right) for cells in columns]
        rows = map(" / ".join, zip(*padded, strict=True))
        heading, rule, *body = _pad([_markdown_text(group.heading), "---", *rows], right)
        blocks.append([heading, "-" * (len(rule) - 1) + (":" if right else "-"), *body])
    return ["| " + " | ".join(row) + " |" for row in zip(*blocks, strict=True)]


def _pad(cells: list[str], right: bool) -> list[str]:
    width = max(map(cell_len, cells), default=0)
    spaces = [" " * (width - cell_len(cell)) for cell in cells]
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, spaces, strict=True)]


def _markdown_text(text: str) -> str:
    # An underscore inside a word is no markup, and reads better left alone.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def to_latex(table: Table) -> str:
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table*}", r"\centering\small"]
    lines.append("\n\n\\medskip\n".join(_tabular(page) for page in table.pages))
    lines += [rf"\caption{{{_latex_text(' '.join(table.notes))}}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def _tabular(groups: list[Group]) -> str:
    columns = [column for group in groups for column in group.columns]
    headings, rules, start = [], "", 1
    for group in groups:
        span, heading = len(group.columns), _latex_text(group.heading)
        headings.append(rf"\multicolumn{{{span}}}{{c}}{{{heading}}}" if span > 1 else heading)
        if span > 1:
            rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}"
        start += span
    cells = [[_latex_text(cell) for cell in (c.name, *c.cells)] for c in columns]
    names, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    kinds = "".join("r" if column.number_format else "l" for column in columns)
    head = [rf"\begin{{tabular}}{{{kinds}}}", r"\toprule", " & ".join(headings) + r" \\", rules]
    return "\n".join(filter(None, [*head, names, r"\midrule", *rows, r"\bottomrule\end{tabular}"]))


_LATEX_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: "{" + c + "}" for c in "[*"}  # at a row's start, `\\` would take them for its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _latex_text(text: str) -> str:
    return printable(text).translate(_LATEX_ESCAPES).replace("--", "-{}-")


def to_csv(table: Table) -> str:
    """Numbers are not rounded. The byte order mark tells spreadsheets that this is UTF-8."""
    columns = [
        [f"{group.heading} {column.name}".strip(), *column.values]
        for group in table.groups
        for column in group.columns
    ]
    file = io.StringIO()
    rows = zip(*([_csv_value(value) for value in column] for column in columns), strict=True)
    csv.writer(file, lineterminator="\n").writerows(rows)
    return "\ufeff" + file.getvalue()


def _csv_value(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return value
    would_be_formula = printable(value).lstrip().startswith(("=", "+", "-", "@"))
    return "'" * would_be_formula + printable(value)
