"""Word and character error rates of one system, and the comparison of two."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec
import numpy as np

from asr.errors import UserError
from asr.scoring.alignment import canonical, count_edits
from asr.scoring.significance import bootstrap_interval, paired_p_value


class WordErrors(msgspec.Struct, kw_only=True):
    """Totals over some utterances. `wer` is in percent of the reference's `words`."""

    wer: float
    errors: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int


class Score(WordErrors, kw_only=True):
    """A test set's totals. `missing` utterances had no hypothesis. Characters include spaces."""

    missing: int
    wer_interval: tuple[float, float]
    cer: float
    characters: int
    character_substitutions: int
    character_deletions: int
    character_insertions: int
    speakers: dict[str, WordErrors]


class Comparison(msgspec.Struct, kw_only=True):
    """Two systems on one test set. The difference is the second's WER minus the first's."""

    systems: list[Score]
    wer_difference: float
    difference_interval: tuple[float, float]
    p_value: float


def count_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[int, int]:
    """The word errors and the reference words of paired texts, whatever their letter case."""
    pairs = zip(references, hypotheses, strict=True)
    counts = _count((canonical(said).split(), canonical(heard).split()) for said, heard in pairs)
    return int(counts[:, 1:].sum()), int(counts[:, 0].sum())


def score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    *,
    speakers: Mapping[str, str] | None = None,
    normalise: Callable[[str], str] | None = None,
    case_sensitive: bool = False,
) -> Score:
    """Score texts keyed by utterance id. A missing hypothesis counts as an empty one."""
    return _score(references, hypotheses, speakers or {}, normalise, case_sensitive)[0]


def compare(
    references: Mapping[str, str],
    first: Mapping[str, str],
    second: Mapping[str, str],
    *,
    speakers: Mapping[str, str] | None = None,
    normalise: Callable[[str], str] | None = None,
    case_sensitive: bool = False,
) -> Comparison:
    """Score two systems as `score` does, and test whether they differ by more than chance."""
    (one, one_counts), (other, other_counts) = (
        _score(references, hypotheses, speakers or {}, normalise, case_sensitive)
        for hypotheses in (first, second)
    )
    differences = (other_counts - one_counts)[:, 1:].sum(axis=1)
    return Comparison(
        systems=[one, other],
        wer_difference=other.wer - one.wer,
        difference_interval=bootstrap_interval(differences, one_counts[:, 0]),
        p_value=paired_p_value(differences),
    )


def _score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    speakers: Mapping[str, str],
    normalise: Callable[[str], str] | None,
    case_sensitive: bool,
) -> tuple[Score, np.ndarray]:
    """The score, and the word counts behind it as `_count` gives them."""
    if unknown := hypotheses.keys() - references.keys():
        raise UserError(f"the hypothesis {min(unknown)!r} has no reference; check the ids")
    said = [canonical(text, normalise, case_sensitive) for text in references.values()]
    heard = [canonical(hypotheses.get(id, ""), normalise, case_sensitive) for id in references]
    if not any(said):
        raise UserError("the references hold no words to score; check their text and convention")
    counts = _count(zip(map(str.split, said), map(str.split, heard), strict=True))
    characters, *edits = _count(zip(said, heard, strict=True)).sum(axis=0).tolist()
    rows_of = defaultdict(list)
    for row, id in enumerate(references):
        if speaker := speakers.get(id):
            rows_of[speaker].append(row)
    totals = Score(
        **msgspec.structs.asdict(_total(counts)),
        missing=len(references) - len(hypotheses),
        wer_interval=bootstrap_interval(counts[:, 1:].sum(axis=1), counts[:, 0]),
        cer=100 * sum(edits) / characters,
        characters=characters,
        character_substitutions=edits[0],
        character_deletions=edits[1],
        character_insertions=edits[2],
        speakers={name: _total(counts[rows]) for name, rows in sorted(rows_of.items())},
    )
    return totals, counts


def _count(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> np.ndarray:
    """(utterances, 4): each reference's length, substitutions, deletions and insertions."""
    rows = [(len(said), *count_edits(said, heard)) for said, heard in pairs]
    return np.array(rows, dtype=np.int64).reshape(-1, 4)


def _total(counts: np.ndarray) -> WordErrors:
    words, substitutions, deletions, insertions = counts.sum(axis=0).tolist()
    errors = substitutions + deletions + insertions
    return WordErrors(
        wer=100 * errors / max(words, 1),  # one speaker may have said nothing
        errors=errors,
        words=words,
        substitutions=substitutions,
        deletions=deletions,
        insertions=insertions,
        utterances=len(counts),
    )
