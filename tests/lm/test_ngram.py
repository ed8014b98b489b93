import logging
import math
import sys
from pathlib import Path

import kenlm
import pytest

from asr.errors import UserError
from asr.lm.arpa import BEGIN, END
from asr.lm.kneser_ney import estimate
from asr.lm.lexicon import ROOT
from asr.lm.ngram import NgramLM, require_kenlm

TEXT = ["THE CAT SAT", "THE CAFÉ SHUT", "THEN THE CAT SAT DOWN"]
# `build_binary probing` and `build_binary trie` made these from the 3-gram model of TEXT.
BINARIES = sorted(Path(__file__).parent.glob("data/*.binary"))


@pytest.fixture
def arpa(tmp_path):
    estimate(TEXT, tmp_path / "lm.arpa", order=3)
    return tmp_path / "lm.arpa"


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz", "crlf.arpa", *BINARIES], ids=str)
def test_every_format_loads_quietly_with_the_same_words_and_scores(name, arpa, tmp_path, capfd):
    estimate(TEXT, tmp_path / "lm.arpa.gz", order=3)
    (tmp_path / "crlf.arpa").write_bytes(arpa.read_bytes().replace(b"\n", b"\r\n"))
    capfd.readouterr()
    lm = NgramLM(tmp_path / name)
    assert capfd.readouterr() == ("", "")
    assert lm.order == 3
    assert sorted(lm.words[3:]) == sorted(set(" ".join(TEXT).split()))
    ids = (BEGIN, *map(lm.words.index, ["THE", "CAFÉ", "SAT"]), END)
    score = sum(lm.log_prob(ids[:i], ids[i]) for i in range(1, len(ids)))
    assert score == pytest.approx(kenlm.Model(str(arpa)).score("THE CAFÉ SAT") * math.log(10))


def test_the_lexicon_spells_each_word_and_looks_ahead_to_its_best_completion(arpa):
    lm = NgramLM(arpa)
    spelt, stack = {}, [(ROOT, "")]
    while stack:
        index, text = stack.pop()
        node = spelt[text] = lm.lexicon[index]
        for child in range(node["first_child"], node["first_child"] + node["children"]):
            stack.append((child, text + chr(lm.lexicon[child]["letter"])))
    assert {text: node["word"] for text, node in spelt.items() if node["word"]} == {
        word: i for i, word in enumerate(lm.words) if i > END
    }
    for text in spelt.keys() - {""}:
        best = max(lm.log_prob((), i) for i, word in enumerate(lm.words) if word.startswith(text))
        assert spelt[text]["look_ahead"] == pytest.approx(best)


def test_the_unknown_word_rate_is_reported_and_a_case_mismatch_refused(arpa, caplog):
    caplog.set_level(logging.INFO)
    lm = NgramLM(arpa)
    lm.check_against(["THE DOG", "SAT DOWN"])
    assert "25.0% of 4" in caplog.text
    with pytest.raises(UserError, match="letter case"):
        lm.check_against(["the cat sat"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("text.arpa", b"THE CAT SAT\n", "not an ARPA"),
        ("empty.arpa", b"", "not an ARPA"),
        ("junk.bin", bytes(range(255, 0, -1)) * 9, "not an ARPA"),
        ("cut.arpa", b"\\data\\\nngram 1=9\nngram 2=9\n\n\\1-grams:\n-1\tA\t0\n", "not an ARPA"),
        ("cut.arpa.gz", b"\x1f\x8b\x08", "damaged gzip"),
        ("missing.arpa", None, "no such"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_that_names_it(name, content, cause, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: .*{cause}") as error:
        NgramLM(tmp_path / name)
    assert "\n" not in str(error.value)


def test_missing_kenlm_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    with pytest.raises(UserError, match="pip install kenlm"):
        require_kenlm()
