"""Which words or characters of a hypothesis are wrong, by jiwer's Levenshtein alignment."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import jiwer

# A reference word and the word heard in its place. An insertion or deletion has "" on one side.
Pair = tuple[str, str]

_CURLY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}


def canonical(
    text: str, normalise: Callable[[str], str] | None = None, case_sensitive: bool = False
) -> str:
    """The text as it is compared: straight quotes, composed accents and single spaces."""
    for curly, straight in _CURLY.items():
        text = text.replace(curly, straight)
    if normalise:
        text = normalise(text)
    if not case_sensitive:
        text = text.lower()  # not casefold, which would equate "Maße" with "Masse"
    return " ".join(unicodedata.normalize("NFC", text).split())


def count_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int, int]:
    """The substitutions, deletions and insertions between two lists of words or two strings."""
    if reference == hypothesis:
        return 0, 0, 0
    output = _process(reference, hypothesis)
    return output.substitutions, output.deletions, output.insertions


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[Pair]:
    for chunk in _process(reference, hypothesis).alignments[0]:
        yield from zip_longest(
            reference[chunk.ref_start_idx : chunk.ref_end_idx],
            hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx],
            fillvalue="",
        )


class _OneSentence(jiwer.Compose):
    """Replaces jiwer's own splitting, so that the tokens are exactly the caller's."""

    def __call__(self, tokens: list[str]) -> list[list[str]]:
        return [tokens]


def _process(reference: Sequence[str], hypothesis: Sequence[str]) -> jiwer.WordOutput:
    as_given = _OneSentence([])
    return jiwer.process_words(list(reference), list(hypothesis), as_given, as_given)
