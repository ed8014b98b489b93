"""Choosing the weights of fusion and of rescoring on dev data. The encoder runs once for each."""

import logging
import math
from collections.abc import Iterable, Sequence
from itertools import product

import msgspec

from asr.corpora.conventions import CONVENTIONS
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest
from asr.lm.ngram import NgramLM
from asr.pipeline.config import TuneConfig
from asr.pipeline.evaluate import EvaluationSet, Mode
from asr.progress import track
from asr.recognize.recognizer import Recognizer
from asr.scoring.metrics import count_errors
from asr.search.hypothesis import Hypothesis
from asr.search.rescore import Rescorer

log = logging.getLogger(__name__)


class Candidate(msgspec.Struct):
    weights: tuple[float, ...]
    wer: float


class Tuning(msgspec.Struct):
    wer_without: float
    candidates: list[Candidate]

    def __str__(self) -> str:
        weights = ", ".join(f"{weight:g}" for weight in self.best.weights)
        return f"{self.wer_without:.2f} without, {self.best.wer:.2f} with the weights {weights}"

    @property
    def best(self) -> Candidate:
        """The earliest wins a tie, so the grids list their middle values first."""
        return min(self.candidates, key=lambda candidate: candidate.wer)

    @property
    def helps(self) -> bool:
        return self.best.wer <= self.wer_without


class DevSample:
    """Evenly spaced dev utterances, encoded in each mode: one set of weights serves them all."""

    def __init__(
        self,
        recognizer: Recognizer,
        sets: Sequence[EvaluationSet],
        modes: Sequence[Mode],
        seconds: float,
    ) -> None:
        rows = [row for dev in sets for row in read_manifest(dev.manifest)]
        rows = rows[:: max(math.ceil(sum(row.duration for row in rows) / seconds), 1)]
        waveforms = [read_utterance(row, recognizer.sample_rate) for row in rows]
        self.encoded = [
            encoded
            for mode in modes
            for encoded in recognizer.encode(waveforms, recognizer.windowing(*mode))
        ]
        self._convention = CONVENTIONS[sets[0].convention]
        self._said = [self._convention(row.text) for row in rows] * len(modes)

    def wer(self, hypotheses: Iterable[Hypothesis]) -> float:
        errors, words = count_errors(self._said, [self._convention(h.text) for h in hypotheses])
        return 100 * errors / max(words, 1)


def tune_fusion(recognizer: Recognizer, lm: NgramLM, dev: DevSample, config: TuneConfig) -> Tuning:
    """The weights are the LM's and the word bonus."""
    posteriors = [recognizer.log_probs(encoded) for encoded in dev.encoded]

    def wer(candidate: Recognizer) -> float:
        return dev.wer(ranked[0] for ranked in candidate.search.decode_many(posteriors))

    grid = track(list(product(config.lm_weights, config.word_bonuses)), "tuning")
    candidates = [Candidate(weights, wer(recognizer.with_lm(lm, *weights))) for weights in grid]
    tuning = Tuning(wer(recognizer), candidates)
    log.info("Dev WER, for the LM: %s", tuning)
    return tuning


def tune_rescoring(
    recognizer: Recognizer, rescorer: Rescorer, dev: DevSample, config: TuneConfig
) -> Tuning:
    """The weights are the Transformer LM's, the attention decoder's and the word bonus."""
    n_best = recognizer.search.decode_many(
        list(map(recognizer.log_probs, dev.encoded)), rescorer.config.n_best
    )
    lists = list(map(rescorer.weigh, n_best, track(dev.encoded, "rescoring")))

    def wer(*weights: float) -> float:
        return dev.wer(rivals.best(weights) for rivals in lists)

    axes = (
        (*config.lm_weights, 0.0) if used else (0.0,) for used in (rescorer.lm, rescorer.decoder)
    )
    grid = product(*axes, config.word_bonuses)
    tuning = Tuning(wer(0, 0, 0), [Candidate(weights, wer(*weights)) for weights in grid])
    log.info("Dev WER, for rescoring: %s", tuning)
    return tuning
