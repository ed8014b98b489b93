"""One stream's prefix beam search: the arrays that the kernel works on, and its results."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from asr.kernels import prefix_search as kernel
from asr.kernels.ngram_table import ENTRY, NO_WORD
from asr.lm.arpa import BEGIN, END, MARKERS, UNKNOWN
from asr.lm.lexicon import build_lexicon
from asr.lm.ngram import NgramLM
from asr.search.hot_words import build_automaton
from asr.search.hypothesis import FIRST_TEXT_TOKEN, WORD_START, Hypothesis, TimedToken, Transcript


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
        word_lm = lm if lm and not lm.of_pieces else None
        settings = np.zeros(1, kernel.RULES)
        for name in ("word_bonus", "token_margin", "beam_margin", "max_tokens"):
            settings[name] = getattr(rules, name)
        if phrases:
            settings["hot_word_bonus"] = rules.hot_word_bonus
        if lm:
            settings["lm_weight"], settings["context_words"] = rules.lm_weight, lm.order - 1
            settings["memoised"] = lm.binary is not None
        if word_lm:
            settings["word_lm"], settings["letter_cost"] = True, rules.letter_cost
            # Kneser-Ney prices <unk> as one choice among the LM's words, as a short spelling is.
            settings["prepaid"] = math.log(len(word_lm.words))
        self._for_kernel = (
            settings,
            *_spellings(self.pieces, lm),
            build_automaton(phrases),
            word_lm.lexicon if word_lm else build_lexicon(MARKERS, np.zeros(len(MARKERS))),
            lm.codes if lm else np.zeros(0, np.int64),
        )
        self._no_ngrams = np.zeros(0, ENTRY)
        self.empty_prefix = _empty_prefix()
        self.no_frames = np.zeros((0, len(pieces)), np.float32)

    def for_kernel(self) -> tuple[np.ndarray, ...]:
        return (*self._for_kernel, self.lm.table if self.lm else self._no_ngrams)


class PrefixBeam:
    def __init__(self, tables: Tables, n_best: int) -> None:
        self._tables, self._n_best = tables, max(n_best, 1)
        rules = tables.rules
        self._prefixes = np.empty(rules.beam, kernel.PREFIX)
        self._prefixes[:1] = tables.empty_prefix
        self._live = 1
        # Each frame, the closing one too, adds at most one link to each prefix.
        self._links = np.empty(rules.beam * (2 * rules.settle_frames + 1), kernel.LINK)
        self._linked = 0
        self._questions = np.empty((rules.beam * rules.max_tokens, 1 + kernel.CONTEXT_WORDS), "i4")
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
            self._live, self._linked = self._run(block, self._prefixes, self._n_best)
            self._frame += len(block)
            if len(block) == room:
                self._settle()

    def best(self) -> Hypothesis:
        return self._hypothesis(self._prefixes[0])

    def finish(self, n_best: int = 1) -> list[Hypothesis]:
        prefixes = self._prefixes.copy()
        live, _ = self._run(self._tables.no_frames, prefixes, self._live, close=True)
        texts: dict[str, Hypothesis] = {}  # an LM of pieces leaves several prefixes to a text
        for prefix in prefixes[:live]:
            hypothesis = self._hypothesis(prefix)
            texts.setdefault(hypothesis.text, hypothesis)
            if len(texts) >= n_best:
                break
        return list(texts.values())

    def _run(
        self, log_probs: np.ndarray, prefixes: np.ndarray, n_best: int, close: bool = False
    ) -> tuple[int, int]:
        """Move `prefixes` through the frames. Returns the new counts of prefixes and links."""
        lm = self._tables.lm
        frame, live, linked = self._frame, self._live, self._linked
        with lm.lock if lm else nullcontext():
            while True:
                state = (frame, prefixes, live, self._links, linked, self._questions)
                done, live, linked, asked = kernel.advance(
                    log_probs, close, n_best, *state, *self._tables.for_kernel()
                )
                if not (asked and lm and lm.binary):
                    return live, linked
                lm.binary.memoise(self._questions[:asked])
                log_probs, frame = log_probs[done:], frame + done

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
        path = kernel.trace(self._links, link, self._settled_link)
        return path[["token", "start", "end", "peak"]].tolist()

    def _hypothesis(self, prefix: np.void) -> Hypothesis:
        token, start, end, peak, link, *_ = prefix.item()
        words = self._settled.extended([*self._tokens_up_to(link), (token, start, end, peak)]).words
        score, acoustic, lm = (float(prefix[name]) for name in ("score", "acoustic", "lm"))
        return Hypothesis(words, score, acoustic, lm)


def _spellings(pieces: Sequence[str], lm: NgramLM | None) -> tuple[np.ndarray, np.ndarray]:
    """PIECE [vocabulary], and the code points that they index."""
    plain = [piece.removeprefix(WORD_START) for piece in pieces]
    texts = [form for text in plain for form in (text, text.casefold())]
    edges = np.cumsum([0, *map(len, texts)])
    table = np.zeros(len(pieces), kernel.PIECE)
    table["start"], table["folded"], table["end"] = edges[:-1:2], edges[1::2], edges[2::2]
    table["starts_word"] = [piece.startswith(WORD_START) for piece in pieces]
    table["unit"] = NO_WORD
    if lm and lm.of_pieces:
        ids = {word: i for i, word in enumerate(lm.words)}
        table["unit"] = [ids.get(piece, UNKNOWN) for piece in pieces]
    if lm:
        table["unit"][kernel.CLOSE] = END
    return table, np.array([ord(letter) for letter in "".join(texts)], np.int32)


def _empty_prefix() -> np.ndarray:
    prefix = np.zeros(1, kernel.PREFIX)
    prefix["link"] = prefix["anchor"] = kernel.NO_LINK
    prefix["sounding"] = -np.inf
    prefix["node"], prefix["hot"] = kernel.ROOT, kernel.BETWEEN_WORDS
    prefix["context"] = NO_WORD
    prefix["context"][:, 0] = BEGIN
    return prefix
