"""Which words or characters of a hypothesis are wrong, by jiwer's Levenshtein alignment."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import jiwer

# A reference word and the word heard in its place. An insertion or deletion has "" on one side.
Pair = tuple[str, str]


def canonical(
    text: str, normalise: Callable[[str], str] | None = None, case_sensitive: bool = False
) -> str:
    """The text as it is compared: normalised, with composed accents and single spaces."""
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


def _process(reference: Sequence[str], hypothesis: Sequence[str]) -> jiwer.WordOutput:
    return jiwer.process_words(list(reference), list(hypothesis), _ONE_SENTENCE, _ONE_SENTENCE)


# Replaces jiwer's own splitting, so that the tokens are exactly the caller's.
_ONE_SENTENCE = jiwer.Compose([lambda tokens: [tokens]])
