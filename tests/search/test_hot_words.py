import pytest

from asr.errors import UserError
from asr.search.ctc import PrefixSearch
from tests.search.test_ctc import (
    LETTERS,
    TEXT,
    TINY_PIECES,
    UNPRUNED,
    make_lm,
    random_frames,
    spoken,
)


@pytest.fixture(scope="module", params=["no LM", "word LM"])
def lm(request, tmp_path_factory):
    return make_lm(tmp_path_factory.mktemp("lm"), TEXT) if request.param != "no LM" else None


def test_each_whole_occurrence_earns_its_letters_and_nothing_else_does(lm):
    phrases = ["AB", "A A", "A A B", "B", "A BA B"]
    log_probs = random_frames(0, 6, TINY_PIECES)
    plain = PrefixSearch(TINY_PIECES, 5000, lm, **UNPRUNED).decode(log_probs, 5000)
    hot = PrefixSearch(TINY_PIECES, 5000, lm, hot_words=phrases, hot_word_bonus=0.7, **UNPRUNED)
    expected = {}
    for h in plain:
        words = h.text.split()
        spans = [words[i:j] for j in range(len(words) + 1) for i in range(j)]
        letters = sum(len("".join(span)) for span in spans if " ".join(span) in phrases)
        expected[h.text] = h.score + 0.7 * letters
    assert {h.text: h.score for h in hot.decode(log_probs, 5000)} == pytest.approx(expected)


@pytest.mark.parametrize("beam", [1, 50])
@pytest.mark.parametrize("phrase", ["KATZ", "katz", " The\tKatz "])
def test_a_hot_word_in_any_case_wins_a_close_call(lm, phrase, beam):
    log_probs = spoken("THE ?AT!", {"?": {"C": 0.55, "K": 0.45}, "!": {"_": 0.55, "Z": 0.45}})
    assert PrefixSearch(LETTERS, beam, lm).decode(log_probs)[0].text == "THE CAT"
    search = PrefixSearch(LETTERS, beam, lm, lm_weight=0.1, hot_words=[phrase])
    assert search.decode(log_probs)[0].text == "THE KATZ"


def test_a_half_matched_phrase_keeps_no_bonus_at_the_end(lm):
    log_probs = spoken("THE ?AT", {"?": {"C": 0.6, "K": 0.4}})
    [plain] = PrefixSearch(LETTERS, lm=lm).decode(log_probs)
    [found] = PrefixSearch(LETTERS, lm=lm, hot_words=["THE KAT SAT", "KATE"]).decode(log_probs)
    assert (found.text, found.score) == ("THE CAT", pytest.approx(plain.score, abs=0.01))


@pytest.mark.parametrize("beam", [1, 20])
@pytest.mark.parametrize("nothing", [[], ["", " "]])
def test_an_empty_list_changes_nothing(lm, beam, nothing):
    log_probs = random_frames(0, 50, LETTERS, sharpness=4)
    expected = PrefixSearch(LETTERS, beam, lm).decode(log_probs, 20)
    assert PrefixSearch(LETTERS, beam, lm, hot_words=nothing).decode(log_probs, 20) == expected


@pytest.mark.parametrize(
    ("hot_words", "cause"), [(["CAT", "R2D2"], "'R2D2' has '2'"), ("CAT", "a list")]
)
def test_hot_words_that_could_never_match_are_refused(hot_words, cause):
    with pytest.raises(UserError, match=cause):
        PrefixSearch(LETTERS, hot_words=hot_words)
