import gzip
import logging
import math
import os
import re
import sys
from itertools import islice
from pathlib import Path

import kenlm
import numpy as np
import pytest

from asr.errors import UserError
from asr.lm import cache
from asr.lm.arpa import END
from asr.lm.kneser_ney import estimate
from asr.lm.lexicon import ROOT
from asr.lm.ngram import NgramLM
from asr.search.ctc import PrefixSearch

TEXT = ["THE CAT SAT", "THE CAFÉ SHUT", "THEN THE CAT SAT DOWN"]
# `build_binary probing` and `build_binary trie` made these from the 3-gram model of TEXT.
BINARIES = sorted(Path(__file__).parent.glob("data/*.binary"))
SENTENCES = [*TEXT, "THE CAFÉ SAT", "DOWN THE DOG SAT", ""]


@pytest.fixture
def arpa(tmp_path):
    estimate(TEXT, tmp_path / "lm.arpa", order=3)
    return tmp_path / "lm.arpa"


def log10_scores(lm, sentences):
    """What a search gets from the LM when the audio allows only the given sentence."""
    pieces = ["<blank>", "<unk>", "</s>", *set("▁".join([*sentences, *lm.words[3:]])) - {" "}]
    search, scores = PrefixSearch(pieces, lm=lm), []
    for sentence in sentences:
        tokens = [t for letter in sentence.replace(" ", "▁") for t in (pieces.index(letter), 0)]
        frames = 99 * (np.eye(len(pieces))[tokens] - 1)
        scores.append(search.decode(frames)[0].lm / math.log(10))
    return scores


def kenlm_scores(path, sentences):
    return pytest.approx(list(map(kenlm.Model(str(path)).score, sentences)), 1e-5)


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz", *BINARIES], ids=lambda n: Path(n).name)
def test_every_format_loads_quietly_with_the_same_words_and_scores(name, arpa, tmp_path, capfd):
    estimate(TEXT, tmp_path / "lm.arpa.gz", order=3)
    capfd.readouterr()
    lm = NgramLM(tmp_path / name)
    assert capfd.readouterr() == ("", "")
    assert lm.order == 3
    assert sorted(lm.words[3:]) == sorted(set(" ".join(TEXT).split()))
    assert log10_scores(lm, SENTENCES) == kenlm_scores(arpa, SENTENCES)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "A title\n\n" + text.replace("\t", "  ").rstrip(),
        lambda text: text.replace("\n", "\n\n").replace("<unk>", "<UNK>"),
        lambda text: re.sub(r"-\d\.\d+", lambda number: f"{float(number[0]):.7E}", text),
    ],
    ids=["BOM and CRLF", "title and spaces", "empty lines and UNK", "exponents"],
)
def test_an_arpa_file_as_other_tools_save_it_scores_the_same(resave, arpa, tmp_path, monkeypatch):
    monkeypatch.setattr("asr.lm.arpa_reader._BLOCK_BYTES", 7)
    (tmp_path / "other.arpa").write_bytes(resave(arpa.read_text()).encode())
    scores = log10_scores(NgramLM(tmp_path / "other.arpa"), SENTENCES)
    assert scores == kenlm_scores(arpa, SENTENCES)


def test_a_pruned_model_without_unk_scores_as_in_kenlm(arpa):
    """SRILM may drop a bigram and keep a trigram that ends in it."""
    text, dropped = re.subn(r".*\t(<unk>|CAFÉ SHUT|SAT </s>)\t.*\n", "", arpa.read_text())
    text = re.sub(r".*\tCAFÉ SHUT </s>\n", "", text)
    for order, fewer in enumerate([1, 2, 1], 1):
        count = int(re.search(f"ngram {order}=(.*)", text)[1])
        text = text.replace(f"ngram {order}={count}", f"ngram {order}={count - fewer}")
    arpa.write_text(text)
    assert dropped == 3
    assert log10_scores(NgramLM(arpa), SENTENCES) == kenlm_scores(arpa, SENTENCES)


def test_a_model_by_lmplz_scores_real_sentences_as_in_kenlm(real_data, tmp_path):
    packed = real_data / "text" / "first-500.4gram.arpa.gz"
    (tmp_path / "lm.arpa").write_bytes(gzip.decompress(packed.read_bytes()))
    with gzip.open(real_data / "text" / "train-clean-100.text.gz", "rt") as lines:
        sentences = [line.strip().partition(" ")[2] for line in islice(lines, 450, 550)]
    assert log10_scores(NgramLM(packed), sentences) == kenlm_scores(tmp_path / "lm.arpa", sentences)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "dcconv-asr" / "lm"


def test_a_large_model_is_read_once_and_again_when_it_changes(arpa, cache_folder, monkeypatch):
    NgramLM(arpa)
    with monkeypatch.context() as patch:
        patch.delattr("asr.lm.arpa_reader.read_arpa")
        assert log10_scores(NgramLM(arpa), SENTENCES) == kenlm_scores(arpa, SENTENCES)
    estimate(TEXT[1:], arpa, order=2)
    assert log10_scores(NgramLM(arpa), SENTENCES) == kenlm_scores(arpa, SENTENCES)
    assert len(list(cache_folder.iterdir())) == 1


def test_a_damaged_cache_is_rebuilt_and_an_unused_one_deleted(arpa, cache_folder):
    NgramLM(arpa)
    [table] = cache_folder.glob("*/table.npy")
    size = table.stat().st_size
    os.truncate(table, 200)
    (cache_folder / "unused").mkdir()
    os.utime(cache_folder / "unused", (0, 0))
    assert log10_scores(NgramLM(arpa), SENTENCES) == kenlm_scores(arpa, SENTENCES)
    assert (list(cache_folder.iterdir()), table.stat().st_size) == ([table.parent], size)


def test_without_room_for_a_cache_the_model_still_loads(arpa, cache_folder, tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert NgramLM(arpa).order == 3
    assert "XDG_CACHE_HOME" in caplog.text


def test_the_lexicon_spells_each_word_and_looks_ahead_to_its_best_completion(arpa):
    lm, model = NgramLM(arpa), kenlm.Model(str(arpa))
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
        best = max(model.score(word, False, False) for word in lm.words if word.startswith(text))
        assert spelt[text]["look_ahead"] == pytest.approx(best * math.log(10))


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
        ("huge.arpa", b"ngram 1=9\nngram 2=99999999999\n\\1-grams:\n", "announces more than"),
        ("cut.binary", BINARIES[0].read_bytes()[:200], "damaged KenLM"),
        ("packed.bin.gz", gzip.compress(BINARIES[0].read_bytes()), "unpack it"),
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


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r"-[\d.]+\tTHE CAT\t", r"-1,5\tTHE CAT\t", "'-1,5.*is no 2-gram"),
        (r"-[\d.]+\tTHE CAT\t", r"1.5\tTHE CAT\t", "is no 2-gram"),
        (r"\tTHE CAT SAT\n", r"\tTHE CAT\n", "is no 3-gram"),
        (r"ngram 3=\d+", "ngram 3=1", "more 3-grams"),
        (r"ngram 3=\d+", "ngram 3=99", "fewer n-grams"),
        (r"ngram 3=\d+", "", "no 3-grams"),
        (r"\\end\\", "", "cut off"),
        ("<s>", "<bos>", "lacks <s>"),
    ],
)
def test_a_malformed_model_is_refused_with_the_cause(old, new, cause, arpa):
    arpa.write_text(re.sub(old, new, arpa.read_text()))
    with pytest.raises(UserError, match=cause):
        NgramLM(arpa)


def test_only_a_binary_model_needs_kenlm(arpa, monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    assert log10_scores(NgramLM(arpa), TEXT) == kenlm_scores(arpa, TEXT)
    with pytest.raises(UserError, match="pip install kenlm"):
        NgramLM(BINARIES[0])
