from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.errors import UserError
from asr.scoring.alignment import align
from asr.scoring.metrics import compare, count_errors, score

sentences = st.lists(st.sampled_from(["a", "b", "ab", "é"]), max_size=7).map(" ".join)


@cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    swap = distance(a[1:], b[1:]) + (a[0] != b[0])
    return min(swap, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)


@given(st.lists(st.tuples(sentences, sentences), max_size=5))
def test_totals_equal_the_levenshtein_distance(pairs):
    said, heard = zip(("a", "a"), *pairs, strict=True)
    found = score(*({str(n): text for n, text in enumerate(side)} for side in (said, heard)))
    errors = sum(distance(tuple(a.split()), tuple(b.split())) for a, b in pairs)
    words = len(" ".join(said).split())
    assert (found.errors, found.words) == count_errors(said, heard) == (errors, words)
    assert found.wer == pytest.approx(100 * errors / words)
    assert found.insertions - found.deletions == len(" ".join(heard).split()) - words
    character_errors = sum(distance(a, b) for a, b in pairs)
    assert found.cer == pytest.approx(100 * character_errors / len("".join(said)))


@given(sentences, sentences)
def test_an_alignment_holds_both_texts_and_no_needless_error(said, heard):
    pairs = list(align(said.split(), heard.split()))
    assert [a for a, _ in pairs if a] == said.split()
    assert [b for _, b in pairs if b] == heard.split()
    assert sum(a != b for a, b in pairs) == distance(tuple(said.split()), tuple(heard.split()))


def test_nothing_has_no_errors():
    assert count_errors([], []) == count_errors([""], [""]) == (0, 0)


def test_a_missing_hypothesis_counts_as_deletions():
    found = score({"1": "a b c", "2": "d"}, {"2": "d"})
    assert (found.deletions, found.missing, found.utterances, found.wer) == (3, 1, 2, 75)


def test_unknown_ids_and_wordless_references_are_errors():
    with pytest.raises(UserError, match="'2' has no reference"):
        score({"1": "a"}, {"2": "a"})
    with pytest.raises(UserError, match="no words"):
        score({"1": " "}, {"1": "a"})


def test_case_spacing_and_typography_are_no_errors_by_default():
    said, heard = {"1": "CAFÉ\u00a0 isn\u2019t"}, {"1": "cafe\u0301\tisn't "}
    assert score(said, heard).cer == 0
    assert score(said, heard, case_sensitive=True).errors == 1
    assert score({"1": "Maße"}, {"1": "Masse"}).errors == 1


def test_each_speaker_has_their_own_totals():
    said, heard = {"1": "a b", "2": "c", "3": "d e"}, {"1": "a", "2": "c", "3": "x e"}
    found = score(said, heard, speakers={"1": "p", "2": "q", "3": "p"}).speakers
    assert {name: (row.wer, row.utterances) for name, row in found.items()} == {
        "p": (50, 2),
        "q": (0, 1),
    }


def test_systems_are_paired_by_id_not_by_order():
    said = {str(n): "a b" for n in range(6)}
    first = {id: "a b" if id < "3" else "x x" for id in said}
    found = compare(said, first, dict(reversed(first.items())))
    assert (found.p_value, found.difference_interval) == (1, (0, 0))
    found = compare(said, first, said)
    assert (found.wer_difference, found.p_value) == (-50, 2 / 2**3)
