"""Where a system goes wrong: its worst utterances, and the words that it confuses most."""

import heapq
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from asr.corpora.conventions import CONVENTIONS
from asr.errors import UserError
from asr.scoring.alignment import Pair, align, canonical
from asr.scoring.results import Result
from asr.scoring.transcripts import read_hypotheses, read_references

SHOWN = 10


@dataclass(frozen=True)
class Aligned:
    id: str
    pairs: list[Pair]

    @property
    def errors(self) -> list[Pair]:
        return [(said, heard) for said, heard in self.pairs if said != heard]


@dataclass(frozen=True)
class Mistakes:
    worst: list[Aligned]
    confusions: list[tuple[Pair, int]]


def find_mistakes(result: Result) -> Mistakes:
    path = Path(result.hypotheses)
    if result.convention not in CONVENTIONS:
        raise UserError(f"{path}: unknown convention {result.convention!r}; update dcconv-asr")
    normalise = CONVENTIONS[result.convention]
    references = read_references(path)
    wrong = []
    for id, hypothesis in read_hypotheses(path, references).items():
        if hypothesis == references[id].text:  # most are, and need no normalising
            continue
        said, heard = canonical(references[id].text, normalise), canonical(hypothesis, normalise)
        if said != heard:
            wrong.append(Aligned(id, list(align(said.split(), heard.split()))))
    return Mistakes(
        worst=heapq.nlargest(SHOWN, wrong, key=lambda utterance: len(utterance.errors)),
        confusions=Counter(p for utterance in wrong for p in utterance.errors).most_common(SHOWN),
    )
