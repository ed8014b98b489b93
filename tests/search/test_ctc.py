import math
import re
import subprocess
import sys
import tracemalloc
from collections import defaultdict
from itertools import chain, groupby, product

import kenlm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.errors import UserError
from asr.lm.kneser_ney import estimate
from asr.lm.ngram import NgramLM
from asr.search.ctc import PrefixSearch
from tests.lm.test_ngram import BINARIES
from tests.lm.test_ngram import TEXT as BINARY_TEXT

SPECIALS = ["<blank>", "<unk>", "</s>"]
LETTERS = [*SPECIALS, "▁", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
TINY_PIECES = [*SPECIALS, "▁", "▁A", "A", "B", "AB"]  # "AB" can be cut up in four ways
TEXT = ["THE CAT SAT ON THE MAT", "THE DOG SAT ON A LOG", "A CAT SAW THE DOG", "AB A BA", "A AB"]
UNPRUNED = {"max_tokens": 99, "token_margin": math.inf, "beam_margin": math.inf}
SEARCHES = pytest.mark.parametrize(
    ("beam", "fused"), [(1, False), (8, False), (1, True), (8, True)]
)


def make_lm(folder, text, order=4):
    estimate(text, folder / "lm.arpa", order)
    return NgramLM(folder / "lm.arpa")


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return make_lm(tmp_path_factory.mktemp("lm"), TEXT)


def normalised(logits):
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def random_frames(seed, frames, pieces, sharpness=2.0):
    return normalised(sharpness * np.random.default_rng(seed).normal(size=(frames, len(pieces))))


def spoken(text, doubts=None, pieces=LETTERS):
    """A frame for each symbol, "_" being the blank. `doubts` gives some symbols as mixtures."""
    ids = {piece: i for i, piece in enumerate(pieces)} | {"_": 0, " ": pieces.index("▁")}
    probabilities = np.full((len(text), len(pieces)), 1e-4)
    for frame, symbol in enumerate(text):
        for heard, probability in (doubts or {}).get(symbol, {symbol: 1}).items():
            probabilities[frame, ids[heard]] = probability
    return normalised(np.log(probabilities))


def text_of(path, pieces):
    spelling = "".join(pieces[token] for token, _ in groupby(path) if token)
    return " ".join(spelling.replace("▁", " ").split())


def enumerate_texts(log_probs, pieces):
    totals = defaultdict(float)
    rows = log_probs.tolist()
    for path in product([0, *range(3, len(pieces))], repeat=len(rows)):
        totals[text_of(path, pieces)] += math.exp(sum(map(list.__getitem__, rows, path)))
    return {text: math.log(total) for text, total in totals.items()}


@pytest.mark.parametrize("order", [None, 2, 3, 6])
@pytest.mark.parametrize("frames", [0, 1, 3, 5])
def test_equals_exhaustive_enumeration_and_kenlm(frames, order, tmp_path):
    lm = order and make_lm(tmp_path, TEXT, order)
    model = order and kenlm.Model(str(lm.path))
    log_probs = random_frames(frames, frames, TINY_PIECES)
    search = PrefixSearch(TINY_PIECES, 5000, lm, 0.7, 0.3, letter_cost=1.5, **UNPRUNED)
    found = search.decode(log_probs, n_best=5000)
    expected = enumerate_texts(log_probs, TINY_PIECES)
    assert sorted(h.text for h in found) == sorted(expected)
    assert [h.score for h in found] == sorted((h.score for h in found), reverse=True)
    for h in found:
        words = h.text.split()
        ngram = model.score(h.text) * math.log(10) if lm else 0
        unknown = [word for word in words if lm and word not in model]
        spelling = sum(max(0, 1.5 * len(word) - math.log(len(lm.words))) for word in unknown)
        total = expected[h.text] + 0.7 * (ngram - spelling) + 0.3 * len(words)
        assert (h.acoustic, h.lm, h.score) == pytest.approx((expected[h.text], ngram, total), 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_beam_of_one_without_an_lm_is_the_best_path(seed):
    log_probs = random_frames(seed, 60, TINY_PIECES)
    allowed = log_probs.copy()
    allowed[:, 1:3] = -np.inf
    [found] = PrefixSearch(TINY_PIECES, beam=1).decode(log_probs, n_best=3)
    assert found.text == text_of(allowed.argmax(1), TINY_PIECES)
    assert found.acoustic == pytest.approx(allowed.max(1).sum())


def test_greedy_decoding_needs_neither_numba_nor_kenlm():
    code = (
        "import sys, numpy; sys.modules.update(numba=None, kenlm=None, torch=None);"
        "from asr.search.ctc import PrefixSearch;"
        "assert PrefixSearch('_?.A', 1).decode(numpy.eye(4, dtype='f')[3:] - 1)[0].text == 'A'"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@SEARCHES
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, 70), max_size=8))
def test_cuts_partial_results_and_other_beams_change_nothing(lm, beam, fused, seed, cuts):
    search = PrefixSearch(TINY_PIECES, beam, lm if fused else None, settle_frames=16)
    log_probs = random_frames(seed, 70, TINY_PIECES, sharpness=4)
    stream, other = search.start(5), search.start()
    for chunk in np.split(log_probs, sorted(cuts)):
        stream.advance(chunk)
        other.advance(chunk[::-1])
        stream.best()
    assert stream.finish(5) == search.decode(log_probs, 5)


@pytest.mark.parametrize("seed", range(3))
def test_weight_zero_equals_no_lm(lm, seed):
    log_probs = random_frames(seed, 50, LETTERS, sharpness=4)
    fused = PrefixSearch(LETTERS, 20, lm, lm_weight=0).decode(log_probs, 20)
    plain = PrefixSearch(LETTERS, 20).decode(log_probs, 20)
    assert [(h.words, h.score) for h in fused] == [(h.words, h.score) for h in plain]


@pytest.mark.parametrize("path", BINARIES, ids=lambda path: path.stem)
@pytest.mark.parametrize("memo_places", [2, 4096])
def test_a_kenlm_binary_decodes_as_its_arpa_file_does(path, memo_places, tmp_path):
    pieces = [*SPECIALS, "▁THE", "▁CAT", "▁SAT", "N", "▁DOWN", "▁CAFÉ", "▁SHUT"]
    utterances = [random_frames(seed, 30, pieces) for seed in range(4)]
    binary = NgramLM(path)
    binary.binary.memo = binary.binary.memo[:memo_places]
    found = PrefixSearch(pieces, 10, binary).decode_many(utterances, 3)
    expected = PrefixSearch(pieces, 10, make_lm(tmp_path, BINARY_TEXT, 3)).decode_many(
        utterances, 3
    )
    for ours, theirs in zip(chain(*found), chain(*expected), strict=True):
        assert (ours.words, ours.score) == (theirs.words, pytest.approx(theirs.score))


@pytest.mark.parametrize("order", [2, 4])
def test_an_lm_of_pieces_equals_exhaustive_enumeration_and_kenlm(order, tmp_path):
    lm = make_lm(tmp_path, ["▁A B ▁ B A", "▁ AB ▁A", "▁A ▁ B AB A"], order)
    model, log_probs = kenlm.Model(str(lm.path)), random_frames(0, 4, TINY_PIECES)
    cuts = defaultdict(float)
    for path in product([0, *range(3, len(TINY_PIECES))], repeat=len(log_probs)):
        cut = " ".join(TINY_PIECES[token] for token, _ in groupby(path) if token)
        cuts[cut, text_of(path, TINY_PIECES)] += math.exp(log_probs[range(4), path].sum())
    expected = defaultdict(lambda: -math.inf)
    for (cut, text), probability in cuts.items():
        fused = math.log(probability) + 0.7 * math.log(10) * model.score(cut)
        expected[text] = max(expected[text], fused + 0.3 * len(text.split()))
    found = PrefixSearch(TINY_PIECES, 5000, lm, 0.7, 0.3, **UNPRUNED).decode(log_probs, 5000)
    assert len(found) == len(expected)
    assert {h.text: h.score for h in found} == pytest.approx(dict(expected), 1e-5)


def test_old_doubts_do_not_crowd_a_later_word_out_of_the_beam(lm):
    doubts = {"?": {"C": 0.7, "M": 0.3}, "!": {"X": 0.501, "Z": 0.499}}
    log_probs = spoken("!OQ THE CAT SAT ON THE MAT " * 5 + "THE CAT SAT ON THE ?AT", doubts)
    assert PrefixSearch(LETTERS, 4, lm).decode(log_probs)[0].text.endswith("THE MAT")


def test_an_n_best_list_keeps_early_rivals(lm):
    log_probs = spoken("?OQ THE CAT SAT ON THE MAT", {"?": {"X": 0.5, "Z": 0.3, "Y": 0.2}})
    found = PrefixSearch(LETTERS, lm=lm).decode(log_probs, 3)
    assert [h.words[0].text for h in found] == ["XOQ", "ZOQ", "YOQ"]


@pytest.mark.parametrize("ending", ["", "_", " "])
def test_the_lm_decides_the_last_word_however_the_audio_ends(lm, ending):
    log_probs = spoken("THE CAT SAT ON THE ?AT" + ending, {"?": {"C": 0.6, "M": 0.4}})
    assert PrefixSearch(LETTERS).decode(log_probs)[0].text == "THE CAT SAT ON THE CAT"
    assert PrefixSearch(LETTERS, lm=lm).decode(log_probs)[0].text == "THE CAT SAT ON THE MAT"


@pytest.mark.parametrize("beam", [2, 5, 50, 500])
@pytest.mark.parametrize("text", ["THE CAT SAT ON THE MAT", "MAT DOG LOG SAW CAT ON"])
def test_weak_boundaries_do_not_glue_words(lm, text, beam):
    log_probs = spoken(text, {" ": {" ": 0.45, "_": 0.55}})
    assert PrefixSearch(LETTERS, beam, lm).decode(log_probs)[0].text == text


@pytest.mark.parametrize("beam", [1, 5, 50])
@pytest.mark.parametrize("weight", [0.5, 1.5])
@pytest.mark.parametrize("word", ["ZYGOMORPHIC", "CATALOG", "MAD"])
def test_a_clearly_spoken_unknown_word_survives(lm, word, weight, beam):
    text = f"THE {word} SAT"
    assert PrefixSearch(LETTERS, beam, lm, weight).decode(spoken(text))[0].text == text


def test_an_unknown_word_survives_an_lm_that_rules_it_out(lm, tmp_path):
    (tmp_path / "closed.arpa").write_text(re.sub(r"\S+\t<unk>", "-99\t<unk>", lm.path.read_text()))
    search = PrefixSearch(LETTERS, lm=NgramLM(tmp_path / "closed.arpa"))
    [found] = search.decode(spoken("THE FOX SAT"))
    assert found.text == "THE FOX SAT"
    assert found.lm < -99 * math.log(10) < found.score / 0.5


@SEARCHES
def test_words_have_times_and_confidences(lm, beam, fused):
    search = PrefixSearch(LETTERS, beam, lm if fused else None)
    for silence in (0, 125):
        log_probs = spoken("_" * silence + " _ TTH_EE_ _ C?T_ ", {"?": {"A": 0.7, "U": 0.3}})
        words = search.decode(log_probs)[0].words
        times = [(w.text, w.start_frame - silence, w.end_frame - silence) for w in words]
        assert times == [("THE", 3, 9), ("CAT", 13, 16)]
        assert [w.confidence for w in words] == pytest.approx([1, 0.7], abs=0.01)


@SEARCHES
def test_unk_and_eos_are_never_emitted_but_other_tags_are(lm, beam, fused):
    pieces = [*LETTERS, "<NOISE>"]
    doubts = {"?": {"<unk>": 0.5, "</s>": 0.4, "A": 0.1}}
    log_probs = spoken(["<NOISE>", *" C?T"], doubts, pieces)
    [found] = PrefixSearch(pieces, beam, lm if fused else None).decode(log_probs)
    assert found.text == "<NOISE> CAT"


@SEARCHES
def test_partial_results_include_the_unfinished_word(lm, beam, fused):
    stream = PrefixSearch(LETTERS, beam, lm if fused else None).start()
    assert stream.best().text == ""
    stream.advance(spoken("THE CA"))
    assert stream.best().text == "THE CA"


@SEARCHES
@pytest.mark.parametrize("value", [math.nan, -math.inf, -math.log(len(LETTERS))])
def test_a_diverged_or_untrained_model_still_gets_a_result(lm, beam, fused, value):
    log_probs = np.full((30, len(LETTERS)), value, np.float32)
    assert len(PrefixSearch(LETTERS, beam, lm if fused else None).decode(log_probs)) == 1


def test_a_long_stream_stays_accurate_and_keeps_only_its_words(lm):
    # Nothing resolves the first word. If kept, its variants would crowd "MAT" out of the beam.
    doubts = {"?": {"C": 0.6, "M": 0.4}, "!": {"X": 0.501, "Z": 0.499}}
    sentence = spoken("!OQ THE CAT SAT ON THE MAT " + "_" * 200, doubts)
    stream = PrefixSearch(LETTERS, lm=lm).start()
    stream.advance(np.tile(sentence, (10, 1)))
    tracemalloc.start()
    for _ in range(400):
        stream.advance(sentence)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    stream.advance(spoken("XOQ THE CAT SAT ON THE ?AT", doubts))
    [found] = stream.finish()
    assert found.text == " ".join(["XOQ THE CAT SAT ON THE MAT"] * 411)
    assert found.words[-7].start_frame == 410 * len(sentence)
    assert held < 300 * len(found.words)


def test_settling_keeps_scores_and_words_in_step(lm):
    search = PrefixSearch(TINY_PIECES, 4, lm, settle_frames=3, **UNPRUNED)
    model = kenlm.Model(str(lm.path))
    for h in search.decode(random_frames(0, 300, TINY_PIECES), 4):
        assert h.lm == pytest.approx(model.score(h.text) * math.log(10), 1e-5)
        edges = [frame for word in h.words for frame in (word.start_frame, word.end_frame)]
        assert edges == sorted(edges)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (["▁THE ▁C AT ▁S AT"], "another tokenizer"),
        (["▁ T H E ▁ C A T"], "knows only 6 of the model's 27"),
        (["THE C@@ AT S@@ AT"], "subword pieces"),
        (["T H E | C A T <space> S A T"], "characters"),
        (["the cat sat"], "letter case"),
    ],
)
def test_an_lm_of_other_units_or_case_is_refused(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        PrefixSearch(LETTERS, lm=make_lm(tmp_path, text))


@pytest.mark.parametrize("setting", [{"beam": 0}, {"lm_weight": -1}, {"word_bonus": math.nan}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(UserError, match="impossible"):
        PrefixSearch(LETTERS, **setting)


@SEARCHES
def test_decoding_on_many_threads_equals_serial_decoding(lm, beam, fused):
    utterances = [random_frames(seed, 10 * seed, TINY_PIECES) for seed in range(20)]
    search = PrefixSearch(TINY_PIECES, beam, lm if fused else None)
    assert search.decode_many(utterances, 3) == [search.decode(u, 3) for u in utterances]
    assert search.decode_many([]) == []
