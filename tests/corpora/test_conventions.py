import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asr.corpora.conventions import CONVENTIONS

PIECES = [
    "<NOISE>",
    "<NO",
    "ISE>",
    "<unk>",
    "-",
    "HOLDER",
    "approaches",
    "'",
    "*",
    ":",
    " ",
    "ß",
    "İ",
]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("none", " Kept,  as is. ", "Kept, as is."),
        ("librispeech", "'TIS THE BOYS' DOG", "'TIS THE BOYS' DOG"),
        ("librispeech", "<NOISE> Mr. Vale didn\u2019t, well-known ' ", "MR VALE DIDN'T WELL KNOWN"),
        ("wsj", "A <NOISE> SO: *WORD* <UNK> ,COMMA MR.", "A SO WORD ,COMMA MR."),
        ("wsj", "bond-holders <noise> compaign", "BONDHOLDERS CAMPAIGN"),
        ("wsj", "APPROACHES- RESEACHERS <SPOKEN_NOISE>", "APPROACHES RESEARCHERS"),
        ("voxpopuli", "¿El ARTI\u0301CULO? 'l\u2019Union'; 2020.", "el artículo l'union 2020"),
        ("voxpopuli", "Šta će đak, große", "šta će đak große"),
    ],
)
def test_text_takes_the_corpus_form(name, text, expected):
    assert CONVENTIONS[name](text) == expected


@pytest.mark.parametrize("name", CONVENTIONS)
@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES) | st.characters(max_codepoint=0x52F)).map("".join))
def test_a_second_application_changes_nothing(name, text):
    once = CONVENTIONS[name](text)
    assert CONVENTIONS[name](once) == once
