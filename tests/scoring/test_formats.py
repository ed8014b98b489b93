import csv
import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from asr.scoring.formats import Table, single, to_csv, to_latex, to_markdown

pieces = st.sampled_from([*"\\`*_[]()<>|&~$#!-+=aé日", " x ", "1. x", "&amp;", "<b>", "a_b"])


def table(*names, notes=()):
    return Table([single("Name", names)], [[single("WER", [-1.5] * len(names), "{}")]], [*notes])


@given(st.lists(pieces, min_size=1).map(lambda parts: " ".join("".join(parts).split())))
def test_markdown_renders_any_name_as_itself_and_stays_aligned(name):
    text = to_markdown(table(name, notes=[name]))
    page = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    shown = re.findall(r"<(?:td|li)>([^<]*)</", page)
    assert [" ".join(html.unescape(cell).split()) for cell in shown] == [name, name]
    assert len({cell_len(line) for line in text.splitlines()[:3]}) == 1


def test_latex_spells_its_special_characters():
    assert (
        r"{[}a\_b] \& 5\% \$\#\{\}\textbackslash{}\textasciitilde{} -{}- c & -1.5 \\"
        in to_latex(table("[a_b] & 5% $#{}\\~ --\nc"))
    )


def test_csv_text_is_never_a_formula_and_numbers_stay_numbers():
    text = to_csv(table("=1+1", "\t@x", "-a", 'b,"c"')).removeprefix("\ufeff")
    rows = list(csv.reader(text.splitlines()))[1:]
    assert rows == [[name, "-1.5"] for name in ("'=1+1", "' @x", "'-a", 'b,"c"')]
