"""An n-gram language model of words or of a tokenizer's pieces, as the search needs it."""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from threading import Lock

import numpy as np

from asr.errors import UserError
from asr.lm.arpa import MARKERS
from asr.lm.binary import BinaryModel, is_binary
from asr.lm.cache import Arrays, cached
from asr.lm.lexicon import build_lexicon

log = logging.getLogger(__name__)

_JOINER = re.compile("▁|^##.|.@@$")  # as SentencePiece, WordPiece and subword-nmt mark pieces
_SAMPLE_WORDS = 5000  # the likeliest ones, by which an LM is judged
_MIN_USABLE_SHARE = 0.1  # below it, an LM was made for other text
_MIN_PIECE_SHARE = 0.75  # some pieces occur in no text, but a smaller tokenizer lacks more


class NgramLM:
    """An ARPA, gzipped ARPA or KenLM binary model. Words go by their index in `words`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise UserError(f"{path}: no such LM file; make one with `asr lm`")
        self.binary = BinaryModel(self.path) if is_binary(self.path) else None
        # Searches take turns with a binary model, because they write to its memo.
        self.lock: AbstractContextManager[object] = Lock() if self.binary else nullcontext()
        self._arrays = cached(self.path, self._index)
        self.order = int(self._arrays["order"][0])
        self.words: list[str] = self._arrays["words"].tobytes().decode().split("\n")
        self.codes, self.lexicon = self._arrays["codes"], self._arrays["lexicon"]
        likeliest = len(MARKERS) + np.argsort(-self._arrays["unigrams"][len(MARKERS) :])
        self._sample = [i for i in likeliest[:_SAMPLE_WORDS].tolist() if not _is_tag(self.words[i])]
        sample = [self.words[i] for i in self._sample]
        joined = sum(bool(_JOINER.search(word)) for word in sample)
        self.of_pieces = joined > 0.05 * len(sample) or "▁" in sample
        self._examples = ", ".join(map(repr, sample[:3]))

    @property
    def table(self) -> np.ndarray:
        """The n-grams, or a binary model's memo, as the kernel reads them."""
        return self.binary.memo if self.binary else self._arrays["table"]

    def check_against(self, sentences: Sequence[str]) -> None:
        """Report how many words of a sample text are unknown, and refuse if nearly all are."""
        if self.of_pieces:  # it spells any word, if `check_pieces` passes
            return
        words, known = " ".join(sentences).split(), set(self.words)
        unknown = [word for word in words if word not in known]
        share = len(unknown) / max(len(words), 1)
        log.info("%s: %.1f%% of %d sample words are unknown", self.path, 100 * share, len(words))
        if share > 1 - _MIN_USABLE_SHARE:
            raise UserError(
                f"{self.path}: {share:.0%} of the sample's words, such as {unknown[0]!r}, are "
                f"unknown to this LM, which has {self._examples}; "
                "use an LM with the transcripts' letter case and language"
            )

    def check_pieces(self, pieces: Sequence[str]) -> None:
        """Refuse an LM that a search over these tokenizer pieces would only be harmed by."""
        own = {piece for piece in pieces if not _is_tag(piece)}
        if self.of_pieces:
            self._check_tokenizer(own)
        else:
            self._check_letters(set("".join(own)))

    def _check_tokenizer(self, pieces: set[str]) -> None:
        units = {word for word in self.words if not _is_tag(word)}
        if foreign := units - pieces:
            cause = f"the model has no {min(foreign)!r}"
        elif len(units) < _MIN_PIECE_SHARE * len(pieces):
            cause = f"it knows only {len(units)} of the model's {len(pieces)}"
        else:
            return
        raise UserError(
            f"{self.path}: its units are subword pieces of another tokenizer ({cause}); "
            "make an LM with `asr lm --pieces MODEL`, or use one of whole words"
        )

    def _check_letters(self, letters: set[str]) -> None:
        words = [self.words[i] for i in self._sample]
        if all(len(word) == 1 for word in words):
            raise UserError(
                f"{self.path}: its units are characters, such as {self._examples}; "
                "use an LM of whole words, or make one with `asr lm --pieces MODEL`"
            )
        weights = np.exp(self._arrays["unigrams"][self._sample])
        if weights @ [letters.issuperset(w) for w in words] < _MIN_USABLE_SHARE * weights.sum():
            raise UserError(
                f"{self.path}: the model cannot spell this LM's words, such as {self._examples}; "
                "use an LM with the letter case and alphabet of the model's transcripts"
            )

    def _index(self) -> Arrays:
        if self.binary:
            order, words, codes = self.binary.order, self.binary.words, self.binary.codes
            log10 = np.array([self.binary.score(word, ())[0] for word in range(len(words))])
            arrays = {}
        else:
            from asr.lm.arpa_reader import read_arpa  # numba is slow to import

            order, words, codes, log10, table = read_arpa(self.path)
            arrays = {"table": table}
        unigrams = math.log(10) * log10.astype(float)
        return arrays | {
            "order": np.array([order]),
            "words": np.frombuffer("\n".join(words).encode(), np.uint8),
            "codes": codes,
            "unigrams": unigrams,
            "lexicon": build_lexicon(words, unigrams),
        }


def _is_tag(text: str) -> bool:
    return text.startswith("<") and text.endswith(">")
