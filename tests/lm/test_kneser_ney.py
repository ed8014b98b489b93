import gzip
import logging
from itertools import islice, product

import kenlm
import pytest

from asr.errors import UserError
from asr.files import read_lines
from asr.lm.kneser_ney import estimate

TINY_TEXTS = {
    "few sentences": ["A CAT SAT", "A DOG SAT DOWN", "DOWN"],
    "characters": [" ".join("ABBA_CAB"), " ".join("CAB_BA_A")],
    "duplicates": ["GO ON NOW", "NOW GO"] * 50,
    "shorter than the order": ["YES", "NO"],
    "markers": ["<s> GO <unk> ON </s>", "<UNK> GO", "GO </s> <s> ON", "<s> </s>"],
}


def entries(path):
    """Each n-gram's log-probability and back-off."""
    rows = [line.split("\t") for _, line in read_lines(path) if "\t" in line]
    return {row[1]: (float(row[0]), float(row[2]) if row[2:] else 0.0) for row in rows}


def test_reproduces_lmplz(real_data, tmp_path, caplog):
    lines = islice(read_lines(real_data / "text/train-clean-100.text.gz"), 500)
    estimate((line.split(" ", 1)[1] for _, line in lines), tmp_path / "lm.arpa")
    ours, theirs = (
        entries(tmp_path / "lm.arpa"),
        entries(real_data / "text/first-500.4gram.arpa.gz"),
    )
    assert ours.keys() == theirs.keys()
    assert (
        max(abs(a - b) for key in ours for a, b in zip(ours[key], theirs[key], strict=True)) < 1e-5
    )
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("name", TINY_TEXTS)
def test_tiny_texts_report_the_fallback_and_sum_to_one(name, order, tmp_path, caplog):
    path = tmp_path / "lm.arpa"
    estimate(TINY_TEXTS[name], path, order)
    assert "falling back" in caplog.text
    model, ngrams = kenlm.Model(str(path)), entries(path)
    words = [ngram for ngram in ngrams if " " not in ngram and ngram != "<s>"]
    for context in [*ngrams, *map(" ".join, product(words, repeat=2))]:
        scores = [list(model.full_scores(f"{context} {w}", False, False))[-1][0] for w in words]
        assert sum(10**score for score in scores) == pytest.approx(1, abs=1e-5)


def test_sentence_markers_are_dropped_and_both_spellings_of_unk_are_one_word(tmp_path):
    estimate(TINY_TEXTS["markers"], tmp_path / "marked.arpa")
    estimate(["GO <unk> ON", "<unk> GO", "GO ON"], tmp_path / "plain.arpa")
    assert (tmp_path / "marked.arpa").read_bytes() == (tmp_path / "plain.arpa").read_bytes()
    assert "GO <unk> ON" in entries(tmp_path / "marked.arpa")


def test_gzipped_bytes_hold_no_name_or_time(tmp_path):
    for name in ("a.arpa.gz", "b.arpa.gz", "c.arpa"):
        estimate(["100% CAFÉ %s", "CAFÉ"], tmp_path / name)
    packed = (tmp_path / "a.arpa.gz").read_bytes()
    assert packed == (tmp_path / "b.arpa.gz").read_bytes()
    assert packed[4:8] == bytes(4)
    assert gzip.decompress(packed) == (tmp_path / "c.arpa").read_bytes()
    assert "100% CAFÉ %s" in entries(tmp_path / "c.arpa")


def test_utterance_ids_draw_a_warning(tmp_path, caplog):
    estimate([f"utt{i} GO ON" for i in range(30)], tmp_path / "lm.arpa")
    assert "utterance ids" in caplog.text


@pytest.mark.parametrize(
    ("text", "order", "cause"),
    [(["", "<s> </s>"], 4, "no words"), (["GO"], 1, "order 1"), (["GO"], 7, "order 7")],
)
def test_impossible_requests_write_nothing(text, order, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        estimate(text, tmp_path / "lm.arpa", order)
    assert not list(tmp_path.iterdir())
