"""Audio files of any rate and channel count, as mono float32 at the rate asked for."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from asr.data import sphere
from asr.data.manifest import Utterance
from asr.errors import UserError

log = logging.getLogger(__name__)

# A writer that cannot seek back, such as one in a pipe, declares a size at least this large.
UNKNOWN_WAV_BYTES = 0x7FFF0000
UNKNOWN_FRAMES = 2**63 - 1


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    frames: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def probe(path: str | Path) -> AudioInfo:
    """Describe a file from its header and last sample, refusing one that is damaged or cut off."""
    with _open(path) as file:
        if file is None:
            samples, rate = _decode(path)
            return AudioInfo(rate, samples.shape[1], len(samples))
        if _is_truncated(file):
            raise UserError(f"{path}: truncated audio: the file ends early; copy it again")
        return AudioInfo(file.samplerate, file.channels, file.frames)


def read_audio(
    path: str | Path,
    rate: int,
    offset: float | None = None,
    duration: float | None = None,
    channel: int | None = None,
    speed: float = 1.0,
) -> np.ndarray:
    """Return samples [n], played `speed` times as fast. Channels are averaged by default."""
    with _open(path) as file:
        if file is None:
            samples, source_rate = _decode(path)
            samples = samples[slice(*_span(path, len(samples), source_rate, offset, duration))]
        else:
            source_rate = file.samplerate
            start, stop = _span(path, file.frames, source_rate, offset, duration)
            if start:
                file.seek(start)
            samples = file.read(stop - start, dtype="float32", always_2d=True)
    mono = _to_mono(path, samples, channel)
    if source_rate < rate:
        _warn_of_low_rate(source_rate, rate)
    return mono if source_rate * speed == rate else soxr.resample(mono, source_rate * speed, rate)


def read_utterance(row: Utterance, rate: int, speed: float = 1.0) -> np.ndarray:
    duration = None if row.offset is None else row.duration
    return read_audio(row.audio_filepath, rate, row.offset, duration, row.channel, speed)


@contextmanager
def _open(path: str | Path) -> Iterator[soundfile.SoundFile | None]:
    """Yield the file, or None if it is not one for libsndfile."""
    try:
        file = soundfile.SoundFile(path)
    except soundfile.LibsndfileError:
        yield None
        return
    with file:
        header = sphere.read_header(path) if file.format == "NIST" else None
        try:
            yield None if file.frames == UNKNOWN_FRAMES or (header and header.shorten) else file
        except soundfile.LibsndfileError as error:
            raise UserError(
                f"{path}: corrupt or truncated audio ({error.error_string}); copy the file again"
            ) from None


def _is_truncated(file: soundfile.SoundFile) -> bool:
    # libsndfile measures uncompressed audio by the file's size, and only logs the header's claim.
    if file.format == "NIST":
        header = sphere.read_header(file.name)
        return header is not None and file.frames < header.frames
    if claim := re.search(r"^ *(?:data|SSND) : (\d+) \(should be", file.extra_info, re.MULTILINE):
        return int(claim[1]) < UNKNOWN_WAV_BYTES
    if file.frames:
        file.seek(file.frames - 1)
        return not len(file.read(1, dtype="int16"))
    return False


def _decode(path: str | Path) -> tuple[np.ndarray, int]:
    """Return all samples [frames, channels] and their rate, through FFmpeg's libraries."""
    import av

    try:
        header = sphere.read_header(path)
    except OSError as error:
        raise UserError(f"{path}: cannot read audio: {error.strerror}") from None
    if not Path(path).stat().st_size:
        raise UserError(f"{path}: empty audio file (0 bytes); copy it again")
    if header and header.shorten and not header.pcm16:
        raise UserError(
            f"{path}: mu-law shorten SPHERE is not supported; "
            "convert it with `sph2pipe -p -f wav IN OUT.wav`"
        )
    try:
        with Path(path).open("rb") as file, av.open(file, "r") as container:
            if not container.streams.audio:
                raise UserError(f"{path}: the file has no audio track")
            stream = container.streams.audio[0]
            to_float = av.AudioResampler("fltp")
            blocks = [
                block.to_ndarray()
                for frame in container.decode(stream)
                for block in to_float.resample(frame)
            ]
            samples, rate = np.concatenate(blocks, axis=1).T, stream.rate
    except (av.FFmpegError, ValueError):
        raise UserError(f"{path}: corrupt, or not audio in a known format") from None
    if header and header.shorten:
        sphere.check_samples(path, header, samples)
    return samples, rate


def _span(
    path: str | Path, frames: int, rate: int, offset: float | None, duration: float | None
) -> tuple[int, int]:
    """Return the first frame and the one after the last, clipped to the file's end."""
    start = round((offset or 0) * rate)
    if start and start >= frames:
        raise UserError(
            f"{path}: offset {offset:g} s is past the end of the audio ({frames / rate:g} s)"
        )
    return start, frames if duration is None else min(frames, start + round(duration * rate))


def _to_mono(path: str | Path, samples: np.ndarray, channel: int | None) -> np.ndarray:
    channels = samples.shape[1]
    if channel is not None and not 0 <= channel < channels:
        raise UserError(f"{path}: no channel {channel}; the file has {channels}, counted from 0")
    if channel is None and channels > 1:
        mono = samples @ np.full(channels, 1 / channels, np.float32)
    else:
        mono = np.ascontiguousarray(samples[:, channel or 0])
    if not np.isfinite(mono).all():
        raise UserError(f"{path}: the audio holds NaN or infinite samples; export it again")
    return mono


@cache
def _warn_of_low_rate(source_rate: int, rate: int) -> None:
    log.warning(
        f"warning: {source_rate} Hz audio is upsampled to {rate} Hz and stays empty above "
        f"{source_rate // 2} Hz; a model trained on {rate} Hz audio will make more errors on it"
    )
