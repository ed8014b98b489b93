"""Audio files of any rate and channel count, as mono float32 at the rate asked for."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from asr.data.manifest import Utterance
from asr.errors import UserError


def read_audio(
    path: str | Path,
    rate: int,
    offset: float | None = None,
    duration: float | None = None,
    channel: int | None = None,
    speed: float = 1.0,
) -> np.ndarray:
    """Return samples [n], played `speed` times as fast. Channels are averaged by default."""
    try:
        with soundfile.SoundFile(path) as file:
            source_rate = file.samplerate
            if offset:
                file.seek(round(offset * source_rate))
            frames = -1 if duration is None else round(duration * source_rate)
            samples = file.read(frames, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UserError(f"{path}: cannot read audio: {error.error_string}") from None
    mono = samples.mean(axis=1) if channel is None else samples[:, channel]
    return mono if source_rate * speed == rate else soxr.resample(mono, source_rate * speed, rate)


def read_utterance(row: Utterance, rate: int, speed: float = 1.0) -> np.ndarray:
    duration = None if row.offset is None else row.duration
    return read_audio(row.audio_filepath, rate, row.offset, duration, row.channel, speed)
