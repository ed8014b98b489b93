"""One stream's prefix beam search: its arrays, and the kernel's questions to the LM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from asr.kernels import prefix_search as kernel
from asr.lm.arpa import BEGIN, END, MARKERS
from asr.lm.lexicon import build_lexicon
from asr.lm.ngram import MEMO, NO_WORD, NgramLM
from asr.search.hot_words import build_automaton
from asr.search.hypothesis import (
    BLANK,
    FIRST_TEXT_TOKEN,
    WORD_START,
    Hypothesis,
    TimedToken,
    Transcript,
)

# No frame offers </s>, so it can serve as a bare word boundary that closes the last word.
_CLOSING_FRAME = np.array([[(FIRST_TEXT_TOKEN - 1, 0.0)]], kernel.OFFER)
_TIMED_TOKEN = ["token", "start", "end", "peak"]


@dataclass(frozen=True)
class Rules:
    """The settings that `PrefixSearch` describes."""

    beam: int
    max_tokens: int
    token_margin: float
    beam_margin: float
    settle_frames: int
    lm_weight: float
    word_bonus: float
    letter_cost: float
    hot_word_bonus: float


class Tables:
    """What all the beams of one search share."""

    def __init__(
        self, pieces: Sequence[str], lm: NgramLM | None, phrases: set[str], rules: Rules
    ) -> None:
        self.pieces = (*[WORD_START] * FIRST_TEXT_TOKEN, *pieces[FIRST_TEXT_TOKEN:])
        self.lm, self.rules = lm, rules
        self.context_words = lm.order - 1 if lm else 0
        self.lm_weight = rules.lm_weight if lm else 0.0
        # Kneser-Ney prices <unk> as one choice among the LM's words, which a short spelling equals.
        prepaid = math.log(len(lm.words)) if lm else 0.0
        fusion = (
            self.lm_weight,
            rules.word_bonus,
            rules.letter_cost,
            prepaid,
            rules.hot_word_bonus,
        )
        self.automaton = build_automaton(phrases)
        self.for_kernel = (
            np.array([(*fusion, rules.beam_margin, self.context_words)], kernel.RULES),
            *_spellings(self.pieces),
            *_spellings([piece.casefold() for piece in self.pieces]),
            self.automaton,
            lm.lexicon if lm else build_lexicon(MARKERS, np.zeros(len(MARKERS))),
            lm.memo if lm else np.zeros(1, MEMO),
        )
        self.empty_prefix = _empty_prefix(self.context_words)


class PrefixBeam:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        beam = tables.rules.beam
        self._prefixes = np.empty(beam, kernel.PREFIX)
        self._prefixes[:1] = tables.empty_prefix
        self._live = 1
        # Each frame, the closing one too, adds at most one link to each prefix.
        self._links = np.empty(beam * (2 * tables.rules.settle_frames + 1), kernel.LINK)
        self._linked = 0
        self._frame = 0
        self._settled = Transcript(tables.pieces)
        self._settled_link = kernel.NO_LINK

    def advance(self, log_probs: np.ndarray) -> None:
        rules = self._tables.rules
        if log_probs.shape[1:] != (len(self._tables.pieces),):
            raise ValueError(f"{log_probs.shape} is not [frames, {len(self._tables.pieces)}]")
        while len(log_probs):
            room = rules.settle_frames - self._frame % rules.settle_frames
            block, log_probs = np.ascontiguousarray(log_probs[:room], np.float32), log_probs[room:]
            offers = np.empty((len(block), rules.max_tokens), kernel.OFFER)
            kernel.shortlist(block, FIRST_TEXT_TOKEN, float(rules.token_margin), offers)
            self._live, self._linked = self._run(offers, self._prefixes)
            self._frame += len(block)
            if len(block) == room:
                self._settle()

    def best(self) -> Hypothesis:
        prefix = self._prefixes[0]
        return self._hypothesis(prefix, prefix["score"], prefix["lm"])

    def finish(self, n_best: int = 1) -> list[Hypothesis]:
        # After the closing frame all prefixes end alike, so each text is one prefix.
        prefixes = self._prefixes.copy()
        prefixes = prefixes[: self._run(_CLOSING_FRAME, prefixes)[0]]
        ends = np.zeros(len(prefixes))
        if lm := self._tables.lm:
            contexts = prefixes["context"][:, : self._tables.context_words].tolist()
            ends[:] = [lm.log_prob(tuple(context), END) for context in contexts]
        scores = prefixes["score"] + self._tables.lm_weight * ends
        unearned = self._tables.automaton["advance"][prefixes["hot"]]
        scores -= self._tables.rules.hot_word_bonus * unearned
        return [
            self._hypothesis(prefixes[i], scores[i], prefixes[i]["lm"] + ends[i])
            for i in np.argsort(-scores, kind="stable")[: max(n_best, 1)]
        ]

    def _run(self, offers: np.ndarray, prefixes: np.ndarray) -> tuple[int, int]:
        """Move `prefixes` through the frames. Returns the new counts of prefixes and links."""
        tables, links = self._tables, self._links
        questions = np.empty((len(prefixes), 2 + tables.context_words), np.int32)
        word_lm = prefixes["word_lm"]
        frame, live, linked = self._frame, self._live, self._linked
        while True:
            done, live, linked, asked = kernel.advance(
                offers, frame, prefixes, live, links, linked, questions, *tables.for_kernel
            )
            if not asked or tables.lm is None:
                return live, linked
            for index, word, *context in questions[:asked].tolist():
                word_lm[index] = tables.lm.log_prob(tuple(context), word)
            offers, frame = offers[done:], frame + done

    def _settle(self) -> None:
        """Fix the best prefix's tokens up to the previous call, and drop the prefixes that differ.

        This frees their links, and keeps old doubts from filling the beam of a long stream.
        """
        prefixes = self._prefixes[: self._live]
        anchor = int(prefixes["anchor"][0])
        agree = prefixes["anchor"] == anchor
        if not agree.all():
            self._live = int(agree.sum())
            prefixes[: self._live] = prefixes[agree]
        prefixes["anchor"] = prefixes["link"]
        self._settled = self._settled.extended(self._tokens_up_to(anchor))
        self._settled_link = anchor

    def _tokens_up_to(self, link: int) -> list[TimedToken]:
        links = self._links.take(kernel.trace(self._links, link, self._settled_link))
        return links[_TIMED_TOKEN].tolist()

    def _hypothesis(self, prefix: np.void, score: float, lm: float) -> Hypothesis:
        last = cast(TimedToken, prefix.item()[: len(_TIMED_TOKEN)])
        tokens = [*self._tokens_up_to(int(prefix["link"])), last]
        words = self._settled.extended(tokens).words
        return Hypothesis(words, float(score), float(prefix["acoustic"]), float(lm))


def _spellings(pieces: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """PIECE [vocabulary], and the code points that they index."""
    texts = [piece.removeprefix(WORD_START) for piece in pieces]
    table = np.zeros(len(pieces), kernel.PIECE)
    table["end"] = np.cumsum([len(text) for text in texts])
    table["start"][1:] = table["end"][:-1]
    table["starts_word"] = [piece.startswith(WORD_START) for piece in pieces]
    table["starts_word"][BLANK] = False
    return table, np.array([ord(letter) for letter in "".join(texts)], np.int32)


def _empty_prefix(context_words: int) -> np.ndarray:
    prefix = np.zeros(1, kernel.PREFIX)
    prefix["link"] = prefix["anchor"] = kernel.NO_LINK
    prefix["sounding"] = -np.inf
    prefix["node"], prefix["hot"] = kernel.ROOT, kernel.BETWEEN_WORDS
    prefix["context"] = NO_WORD
    prefix["context"][:, context_words - 1] = BEGIN
    return prefix
