"""The Python API: a model with its search, for files, arrays and live streams."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from asr.data.audio import read_audio
from asr.errors import UserError
from asr.lm.ngram import NgramLM
from asr.model.folder import TRANSFORMER_LM, Model, load_model
from asr.recognize.encoding import batches, encode_offline, encode_streamed
from asr.recognize.streaming import EncoderStream, Windowing, advance
from asr.recognize.transcript import Transcript
from asr.search.ctc import PrefixSearch
from asr.search.rescore import Rescorer, Rivals

log = logging.getLogger(__name__)

Audio = str | os.PathLike[str] | ArrayLike
DEFAULT_LEFT_MS = 1280.0
UNTUNED_WEIGHTS = 0.5, 1.0  # the LM weight and the word bonus


class Recognizer:
    """Without `chunk_ms`, recognition is offline. With it, audio takes the streaming path."""

    def __init__(self, model: Model, beam: int = 50) -> None:
        self.model, self.network, self.beam = model, model.network, beam
        self.search, self.lm_name = PrefixSearch(model.tokenizer.pieces, beam), "none"
        self.rescorer: Rescorer | None = None
        self._warned: set[int] = set()

    def with_lm(self, lm: NgramLM, lm_weight: float, word_bonus: float) -> "Recognizer":
        """Another recogniser of the same network, which fuses `lm` into its search."""
        fused = copy.copy(self)
        pieces = self.model.tokenizer.pieces
        fused.search = PrefixSearch(pieces, self.beam, lm, lm_weight, word_bonus)
        fused.lm_name = f"{lm.order}-gram"
        return fused

    def with_rescorer(self, rescorer: Rescorer) -> "Recognizer":
        """Another recogniser, which gives whole recordings a second pass."""
        second = copy.copy(self)
        second.rescorer = rescorer
        second.lm_name = f"{self.lm_name} + {rescorer.name}".removeprefix("none + ")
        return second

    @property
    def sample_rate(self) -> int:
        return self.network.grid.rate

    def transcribe(
        self,
        audio: Audio,
        chunk_ms: float | None = None,
        left_ms: float | None = None,
        overlap: float = 0.0,
    ) -> Transcript:
        """Recognise a file, or mono samples at the model's rate."""
        return next(self.transcribe_many([audio], chunk_ms, left_ms, overlap))

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        chunk_ms: float | None = None,
        left_ms: float | None = None,
        overlap: float = 0.0,
    ) -> Iterator[Transcript]:
        """Yield each recording's transcript, in order. They are encoded in batches."""
        for encoded in self.encode(audios, self.windowing(chunk_ms, left_ms, overlap)):
            if self.rescorer:
                best = self.rivals(encoded, self.rescorer).best(self.rescorer.config.weights)
            else:
                best = self.search.decode(self.log_probs(encoded))[0]
            yield Transcript.of(best, self.network.grid.frame_ms)

    def stream(
        self, chunk_ms: float = 640.0, left_ms: float | None = None, overlap: float = 0.0
    ) -> "Stream":
        windowing = self.windowing(chunk_ms, left_ms, overlap)
        if windowing is None:
            raise UserError("a stream needs a chunk size; for offline use, call transcribe")
        if self.rescorer:
            raise UserError("rescoring needs whole recordings; load the model without it to stream")
        return Stream(self, windowing)

    def windowing(
        self, chunk_ms: float | None, left_ms: float | None, overlap: float
    ) -> Windowing | None:
        """Check a streaming setting, and warn once if the model was not trained for it."""
        if chunk_ms is None:
            if left_ms is not None or overlap:
                raise UserError(
                    "left context and overlap apply to streaming; give a chunk size too"
                )
            return None
        left_ms = DEFAULT_LEFT_MS if left_ms is None else left_ms
        windowing = Windowing.of(self.network.grid, chunk_ms, left_ms, overlap)
        trained = self.model.description.chunking
        covered = trained.streams and trained.min_chunk_ms <= chunk_ms <= trained.max_chunk_ms
        if not covered and windowing.chunk_frames not in self._warned:
            self._warned.add(windowing.chunk_frames)
            log.warning("warning: %g ms chunks, but the model was trained %s", chunk_ms, trained)
        return windowing

    def encode(
        self, audios: Iterable[Audio], windowing: Windowing | None
    ) -> Iterator[torch.Tensor]:
        """Yield the encoder's output [frames, width] for each recording."""
        for batch in batches(map(self._read, audios), self.network, windowing is not None):
            if windowing is None:
                yield from encode_offline(
                    self.network, batch, self.model.description.longest_seconds
                )
            else:
                yield from encode_streamed(self.network, batch, windowing)

    def rivals(self, encoded: torch.Tensor, rescorer: Rescorer) -> Rivals:
        n_best = self.search.decode(self.log_probs(encoded), rescorer.config.n_best)
        return rescorer.weigh(n_best, encoded)

    @torch.inference_mode()
    def log_probs(self, encoded: torch.Tensor) -> np.ndarray:
        """CTC log-probabilities [frames, vocabulary] of the encoder's output."""
        return self.network.log_probs(encoded).cpu().numpy()

    def _read(self, audio: Audio) -> np.ndarray:
        if isinstance(audio, str | os.PathLike):
            return read_audio(Path(audio), self.sample_rate)
        return _as_samples(audio)


class Stream:
    """One live recording. The result does not depend on how its samples are cut up."""

    def __init__(self, recognizer: Recognizer, windowing: Windowing) -> None:
        self._recognizer, self._windowing = recognizer, windowing
        self._frame_ms = recognizer.network.grid.frame_ms
        state = recognizer.network.initial_state(windowing.left_frames)
        self._encoder = EncoderStream(state, np.zeros(0, dtype=np.float32))
        self._beam = recognizer.search.start()
        self._transcript = Transcript("", ())

    def feed(self, samples: ArrayLike) -> Transcript:
        """Take mono samples at the model's rate, of any length; return the text so far."""
        if self._encoder.ended:
            raise UserError("this stream is finished; start another with stream()")
        self._encoder.samples = np.concatenate([self._encoder.samples, _as_samples(samples)])
        if self._advance():
            self._transcript = Transcript.of(self._beam.best(), self._frame_ms)
        return self._transcript

    def finish(self) -> Transcript:
        """Decode what is left, and return the final text."""
        if not self._encoder.ended:
            self._encoder.ended = True
            self._advance()
            self._transcript = Transcript.of(self._beam.finish()[0], self._frame_ms)
        return self._transcript

    def _advance(self) -> bool:
        (chunks,) = advance(self._recognizer.network, [self._encoder], self._windowing)
        for encoded in chunks:
            self._beam.advance(self._recognizer.log_probs(encoded))
        return bool(chunks)


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    beam: int = 50,
    lm: str | os.PathLike[str] | bool = True,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    rescore: bool = False,
) -> Recognizer:
    """Open a model folder.

    `lm` is True for the folder's own LM with its tuned weights, if it has one; False for none;
    or the path of an ARPA or KenLM file. `rescore` adds the second pass that the folder holds.
    """
    model = load_model(Path(folder))
    model.network.to(choose_device(device))
    recognizer = Recognizer(model, beam)
    if fusion := _choose_lm(model, Path(folder), lm):
        path, tuned_weight, tuned_bonus = fusion
        recognizer = recognizer.with_lm(
            NgramLM(path),
            tuned_weight if lm_weight is None else lm_weight,
            tuned_bonus if word_bonus is None else word_bonus,
        )
    elif lm_weight is not None or word_bonus is not None:
        raise UserError(f"{folder}: an LM weight or word bonus is given, but no LM is in use")
    if not rescore:
        return recognizer
    if (rescoring := model.description.rescoring) is None:
        raise UserError(f"{folder}: has no second pass; make one with `asr run ... rescore=small`")
    return recognizer.with_rescorer(Rescorer.load(model, rescoring, Path(folder) / TRANSFORMER_LM))


def _choose_lm(
    model: Model, folder: Path, lm: str | os.PathLike[str] | bool
) -> tuple[Path, float, float] | None:
    if not isinstance(lm, bool):
        return Path(lm), *UNTUNED_WEIGHTS
    own = model.description.lm
    return (folder / own.file, own.weight, own.word_bonus) if lm and own else None


def choose_device(name: str) -> torch.device:
    usable = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    chosen = {"auto": usable[:2][-1], "cuda": "cuda:0", "gpu": "cuda:0"}.get(name, name)
    if chosen not in usable:
        raise UserError(f"no device {name!r} here; choose from auto, {', '.join(usable)}")
    return torch.device(chosen)


def _as_samples(audio: ArrayLike) -> np.ndarray:
    samples = np.asarray(audio)
    if samples.dtype == np.int16:
        samples = samples / np.float32(32768)
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise UserError(
            f"samples must be one channel of floats in -1..1, or of int16, "
            f"not {samples.dtype} of shape {samples.shape}"
        )
    if not np.isfinite(samples).all():
        raise UserError("the samples hold NaN or infinite values")
    return samples.astype(np.float32, copy=False)
