"""Choosing the LM weight and the word bonus on dev data. The encoder runs once."""

import logging
import math
from collections.abc import Sequence
from itertools import product

import msgspec

from asr.corpora.conventions import CONVENTIONS
from asr.data.audio import read_utterance
from asr.data.manifest import Utterance, read_manifest
from asr.lm.ngram import NgramLM
from asr.pipeline.config import TuneConfig
from asr.pipeline.evaluate import EvaluationSet, Mode
from asr.progress import track
from asr.recognize.recognizer import Recognizer
from asr.scoring.metrics import count_errors
from asr.search.ctc import PrefixSearch

log = logging.getLogger(__name__)


class Candidate(msgspec.Struct):
    lm_weight: float
    word_bonus: float
    wer: float


class Tuning(msgspec.Struct):
    wer_without_lm: float
    candidates: list[Candidate]

    @property
    def best(self) -> Candidate:
        """The earliest wins a tie, so the grids list their middle values first."""
        return min(self.candidates, key=lambda candidate: candidate.wer)

    @property
    def lm_helps(self) -> bool:
        return self.best.wer <= self.wer_without_lm


def dev_sample(sets: Sequence[EvaluationSet], seconds: float) -> list[Utterance]:
    """Every n-th utterance, so that about `seconds` remain."""
    rows = [row for dev in sets for row in read_manifest(dev.manifest)]
    return rows[:: max(math.ceil(sum(row.duration for row in rows) / seconds), 1)]


def tune(
    recognizer: Recognizer,
    lm: NgramLM,
    sets: Sequence[EvaluationSet],
    modes: Sequence[Mode],
    beam: int,
    config: TuneConfig,
) -> Tuning:
    """One pair of weights serves all `modes`, as one model does."""
    rows, convention = dev_sample(sets, config.seconds), CONVENTIONS[sets[0].convention]
    posteriors = [
        recognizer.log_probs(encoded)
        for mode in modes
        for encoded in recognizer.encode(
            (read_utterance(row, recognizer.sample_rate) for row in rows),
            recognizer.windowing(*mode),
        )
    ]
    said = [convention(row.text) for row in rows] * len(modes)

    def wer(search: PrefixSearch) -> float:
        heard = [convention(search.decode(log_probs)[0].text) for log_probs in posteriors]
        errors, words = count_errors(said, heard)
        return 100 * errors / max(words, 1)

    pieces, grid = (
        recognizer.model.tokenizer.pieces,
        product(config.lm_weights, config.word_bonuses),
    )
    candidates = [
        Candidate(*weights, wer(PrefixSearch(pieces, beam, lm, *weights)))
        for weights in track(list(grid), "tuning")
    ]
    tuning = Tuning(wer(PrefixSearch(pieces, beam)), candidates)
    log.info(
        "Dev WER %.2f without the LM; %.2f with weight %g and word bonus %g",
        tuning.wer_without_lm,
        tuning.best.wer,
        tuning.best.lm_weight,
        tuning.best.word_bonus,
    )
    return tuning
