"""A word n-gram language model, scored by KenLM."""

import gzip
import logging
import math
import mmap
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import ModuleType
from typing import Any

import numpy as np

from asr.errors import UserError
from asr.lm.arpa import MARKERS, read_words
from asr.lm.lexicon import build_lexicon

log = logging.getLogger(__name__)

NO_WORD = -1  # pads a context that is shorter than the model's

_LN_10 = math.log(10)
MEMO = np.dtype([("key", "i8"), ("log_prob", "f8")])
_MEMO_SLOTS = 1 << 20
_CACHED_STATES = 1 << 15
_BINARY_MAGIC = b"mmap lm "
_MIN_USABLE_SHARE = 0.1  # below it, an LM was made for other text


def require_kenlm() -> ModuleType:
    """Import KenLM, which nothing but decoding with an LM needs."""
    try:
        import kenlm
    except ImportError as error:
        raise UserError(
            f"an n-gram LM needs kenlm ({error}); install a C++ compiler and run "
            "`pip install kenlm`, or decode without an LM"
        ) from None
    return kenlm


class NgramLM:
    """An ARPA, gzipped ARPA or KenLM binary model. Words go by their index in `words`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._kenlm = require_kenlm()
        with _unpacked(self.path) as file:
            self._model = self._load(file)
            listed = _binary_words(file) if _is_binary(file) else read_words(self.path)
        if not listed:
            raise UserError(f"{path}: it lacks its word list; rerun build_binary without -v")
        self.order: int = self._model.order
        self.words = [*MARKERS, *(word for word in listed if word not in (*MARKERS, "<UNK>"))]
        # Answers that the searches keep here, so that all of them share one table of fixed size.
        self.memo = np.zeros(_MEMO_SLOTS, MEMO)
        self._state = _state_cache(self._kenlm, self._model, self.words)
        self._ignored_state = self._kenlm.State()
        self._checked_pieces: Sequence[str] = ()

    def log_prob(self, context: tuple[int, ...], word: int) -> float:
        """The natural log-probability of a word after the given ones, oldest first."""
        state = self._state(context)
        return _LN_10 * self._model.BaseScore(state, self.words[word], self._ignored_state)

    @cached_property
    def lexicon(self) -> np.ndarray:
        return build_lexicon(self.words, self._unigrams)

    def check_against(self, sentences: Sequence[str]) -> None:
        """Report how many words of a sample text are unknown, and refuse if nearly all are."""
        words = [word for sentence in sentences for word in sentence.split()]
        unknown = [word for word in words if word not in self._model]
        share = len(unknown) / max(len(words), 1)
        log.info("%s: %.1f%% of %d sample words are unknown", self.path, 100 * share, len(words))
        if share > 1 - _MIN_USABLE_SHARE:
            raise UserError(
                f"{self.path}: {share:.0%} of the sample's words, such as {unknown[0]!r}, are "
                f"unknown to this LM, which has {self._examples()}; "
                "use an LM with the transcripts' letter case and language"
            )

    def check_pieces(self, pieces: Sequence[str]) -> None:
        """Refuse an LM that a search over these tokenizer pieces would only be harmed by."""
        if pieces == self._checked_pieces:
            return
        ids = [i for i, word in enumerate(self.words) if not _is_tag(word)]
        words = [self.words[i] for i in ids]
        if units := _units_other_than_words(words):
            raise UserError(
                f"{self.path}: its units are {units}, such as {self._examples()}; "
                "use an LM of whole words, as `asr lm` makes from plain text"
            )
        letters = {letter for piece in pieces if not _is_tag(piece) for letter in piece}
        weights = np.exp(self._unigrams[ids])
        if weights @ [letters.issuperset(w) for w in words] < _MIN_USABLE_SHARE * weights.sum():
            raise UserError(
                f"{self.path}: the model cannot spell this LM's words, such as {self._examples()}; "
                "use an LM with the letter case and alphabet of the model's transcripts"
            )
        self._checked_pieces = pieces

    @cached_property
    def _unigrams(self) -> np.ndarray:
        return np.array([self.log_prob((), word) for word in range(len(self.words))])

    def _examples(self) -> str:
        likeliest = len(MARKERS) + np.argsort(-self._unigrams[len(MARKERS) :])[:3]
        return ", ".join(repr(self.words[word]) for word in likeliest)

    def _load(self, file: Path) -> Any:
        config = self._kenlm.Config()
        config.show_progress = False
        config.arpa_complain = self._kenlm.ARPALoadComplain.NONE
        try:
            return self._kenlm.Model(str(file), config)
        except (OSError, UnicodeDecodeError) as error:  # KenLM's message may quote binary junk
            detail = str(error.__cause__ or "it is not text").splitlines()[-1][:200]
            raise UserError(
                f"{self.path}: not an ARPA or KenLM binary model ({detail}); make one with `asr lm`"
            ) from None


def _state_cache(kenlm: ModuleType, model: Any, words: Sequence[str]) -> Any:
    """A function from a context to KenLM's state after it."""

    @lru_cache(_CACHED_STATES)
    def state(context: tuple[int, ...]) -> Any:
        after = kenlm.State()
        if not context or context[-1] == NO_WORD:
            model.NullContextWrite(after)
        else:
            model.BaseScore(state(context[:-1]), words[context[-1]], after)
        return after

    return state


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """KenLM reads gzip only where zlib's headers were present as pip compiled it."""
    if not path.is_file():
        raise UserError(f"{path}: no such LM file; make one with `asr lm`")
    if path.suffix.lower() != ".gz":
        yield path
        return
    with gzip.open(path) as packed, NamedTemporaryFile() as file:
        try:
            shutil.copyfileobj(packed, file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{path}: damaged gzip file ({error}); fetch it again") from None
        file.flush()
        yield Path(file.name)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_BINARY_MAGIC)) == _BINARY_MAGIC


def _binary_words(path: Path) -> list[str]:
    """A binary model ends with its words, <unk> first, each followed by a zero byte."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"<unk>\0")
        return data[start:-1].decode(errors="replace").split("\0") if start >= 0 else []


def _is_tag(text: str) -> bool:
    return text.startswith("<") and text.endswith(">")


def _units_other_than_words(words: Sequence[str]) -> str | None:
    if all(len(word) == 1 for word in words):
        return "characters"
    joiner = re.compile("▁|^##.|.@@$")  # as SentencePiece, WordPiece and subword-nmt mark pieces
    if sum(bool(joiner.search(word)) for word in words) > 0.05 * len(words):
        return "subword pieces"
    return None
