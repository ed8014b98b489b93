"""CTC prefix beam search with shallow fusion of an n-gram LM of words or pieces."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

import numpy as np

from asr.cores import usable_cores
from asr.errors import UserError
from asr.lm.ngram import NgramLM
from asr.search.greedy import GreedyBeam
from asr.search.hot_words import fold_phrases
from asr.search.hypothesis import Hypothesis

MAX_BEAM = 10_000
HOT_WORD_BONUS = 1.0  # for each letter


class Beam(Protocol):
    """The search through one utterance or stream."""

    def advance(self, log_probs: np.ndarray) -> None:
        """Take the next frames, float32 [frames, vocabulary]. How they are cut up is immaterial."""

    def best(self) -> Hypothesis:
        """The text so far. Its `lm` leaves out the last word, if that may still grow."""

    def finish(self, n_best: int = 1) -> list[Hypothesis]:
        """Score the last word and the sentence's end. Gives 1 to `n_best` texts, best first."""


class PrefixSearch:
    """A search over SentencePiece `pieces`, of which the first three are blank, <unk> and </s>.

    A text scores `acoustic + lm_weight * (lm - spelling) + word_bonus * words`, where each unknown
    word adds `max(0, letter_cost * letters - ln(words of the LM))` to `spelling`, if the LM is one
    of words. With `beam=1` and neither LM nor hot words, this is best-path decoding.

    Wherever a text has one of `hot_words` (whole words or phrases, in any letter case), it gains
    `hot_word_bonus` for each of that one's letters. Beams may advance in different threads.

    Each frame offers its `max_tokens` likeliest tokens, if within `token_margin` of the best. A
    prefix takes one only if their shortfalls from the best prefix and token add up to no more than
    `beam_margin`. Rival readings are given up once they are one to two `settle_frames` old.
    """

    def __init__(
        self,
        pieces: Sequence[str],
        beam: int = 50,
        lm: NgramLM | None = None,
        lm_weight: float = 0.5,
        word_bonus: float = 0.0,
        *,
        hot_words: Sequence[str] = (),
        hot_word_bonus: float = HOT_WORD_BONUS,
        letter_cost: float = 2.5,
        max_tokens: int = 10,
        token_margin: float = 7.0,
        beam_margin: float = 12.0,
        settle_frames: int = 500,
    ) -> None:
        if not 1 <= beam <= MAX_BEAM:
            raise UserError(f"a beam of {beam} is impossible; choose 1 to {MAX_BEAM}")
        if not (0 <= lm_weight < math.inf and math.isfinite(word_bonus)):
            raise UserError(
                f"LM weight {lm_weight} with word bonus {word_bonus} is impossible; "
                "give finite numbers, and a weight of 0 or more"
            )
        if not 0 <= hot_word_bonus < math.inf:
            raise UserError(
                f"a hot-word bonus of {hot_word_bonus} is impossible; give a number of 0 or more"
            )
        pieces = tuple(pieces)
        phrases = fold_phrases(hot_words, pieces)
        self._start: Callable[[int], Beam] = lambda n_best: GreedyBeam(pieces)
        if lm is not None:
            lm.check_pieces(pieces)
        if beam > 1 or lm is not None or phrases:
            from asr.search import prefix_beam  # numba is slow to import

            rules = prefix_beam.Rules(
                beam=beam,
                max_tokens=min(max_tokens, len(pieces)),
                token_margin=token_margin,
                beam_margin=beam_margin,
                settle_frames=settle_frames,
                lm_weight=lm_weight,
                word_bonus=word_bonus,
                letter_cost=letter_cost,
                hot_word_bonus=hot_word_bonus,
            )
            tables = prefix_beam.Tables(pieces, lm, phrases, rules)
            self._start = partial(prefix_beam.PrefixBeam, tables)

    def start(self, n_best: int = 1) -> Beam:
        """A beam that keeps what `finish(n_best)` needs: the fewer texts, the faster it is."""
        return self._start(n_best)

    def decode(self, log_probs: np.ndarray, n_best: int = 1) -> list[Hypothesis]:
        """The best texts of a whole utterance, from float32 [frames, vocabulary]."""
        beam = self.start(n_best)
        beam.advance(log_probs)
        return beam.finish(n_best)

    def decode_many(
        self, log_probs: Sequence[np.ndarray], n_best: int = 1
    ) -> list[list[Hypothesis]]:
        """`decode` for each utterance, on all the cores that this process may use."""
        with ThreadPoolExecutor(usable_cores()) as threads:
            return list(threads.map(partial(self.decode, n_best=n_best), log_probs))
