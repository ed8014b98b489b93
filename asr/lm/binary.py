"""KenLM's binary models. They cannot list their n-grams, so a search asks KenLM, memoised."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from asr.errors import UserError
from asr.lm.arpa import MARKERS

MAGIC = b"mmap lm "
_MEMO_PLACES = 1 << 20


def require_kenlm() -> ModuleType:
    try:
        import kenlm
    except ImportError as error:
        raise UserError(
            f"a KenLM binary model needs kenlm ({error}); install a C++ compiler and run "
            "`pip install kenlm`, or give the LM as an ARPA file"
        ) from None
    return kenlm


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class BinaryModel:
    """Words go by their index in `words`, and a context has the latest word first."""

    def __init__(self, path: Path) -> None:
        from asr.kernels import ngram_table  # numba is slow to import

        self._kenlm, self._kernel = require_kenlm(), ngram_table
        config = self._kenlm.Config()
        config.show_progress = False
        try:
            self._model = self._kenlm.Model(str(path), config)
        except (OSError, UnicodeDecodeError) as error:  # KenLM's message may quote binary junk
            detail = str(error.__cause__ or "junk inside").splitlines()[-1][:200]
            raise UserError(f"{path}: damaged KenLM binary ({detail}); build it again") from None
        self.order: int = self._model.order
        self.words = [*MARKERS, *(word for word in _listed_words(path) if word not in MARKERS)]
        self.codes = np.random.default_rng(0).integers(-(2**63), 2**63, len(self.words))
        self.memo, self._memoised = np.zeros(_MEMO_PLACES, ngram_table.ENTRY), 0

    def score(self, word: int, context: Sequence[int]) -> tuple[float, int]:
        """The log10 probability, and the length of the longest n-gram found."""
        state, after = self._kenlm.State(), self._kenlm.State()
        self._model.NullContextWrite(state)
        for earlier in reversed(context):
            if earlier != self._kernel.NO_WORD:
                self._model.BaseScore(state, self.words[earlier], after)
                state, after = after, state
        found = self._model.BaseFullScore(state, self.words[word], after)
        return found.log_prob, found.ngram_length

    def memoise(self, questions: np.ndarray) -> None:
        """Put the scores of [rows, a word and its context] in `memo`, emptying that if full."""
        if self._memoised + len(questions) > len(self.memo) // 2:
            self.memo = np.zeros(max(len(self.memo), 8 * len(questions)), self.memo.dtype)
            self._memoised = 0
        answers = np.array([self.score(word, context) for word, *context in questions.tolist()])
        self._kernel.memoise(self.memo, self.codes, questions, answers)
        self._memoised += len(questions)


def _listed_words(path: Path) -> list[str]:
    """A binary model ends with its words, <unk> first, each followed by a zero byte."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"<unk>\0")
        if start < 0:
            raise UserError(f"{path}: it lacks its word list; rerun build_binary without -v")
        return data[start:-1].decode(errors="replace").split("\0")
