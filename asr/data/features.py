"""Log-mel filterbanks with global normalisation, computed on the model's device."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from asr.settings import NonNegative, Positive, PositiveInt, Settings

_PREEMPHASIS = 0.97
_INT16_SCALE = 32768.0


class FeatureConfig(Settings, frozen=True):
    kind: Literal["kaldi", "espnet"] = "kaldi"
    sample_rate: PositiveInt = 16_000
    window_ms: Positive = 25.0
    hop_ms: Positive = 10.0
    fft_size: PositiveInt | None = None  # None is the power of two that holds the window
    mel_bins: PositiveInt = 80
    low_hz: NonNegative = 20.0
    high_hz: Positive | None = None  # None is half the sample rate

    def __post_init__(self) -> None:
        if not 1 <= self.hop_samples <= self.window_samples <= self.fft_samples:
            raise ValueError("the hop must fit the window, and the window must fit fft_size")
        if not self.low_hz < self.top_hz <= self.sample_rate / 2:
            raise ValueError("low_hz and high_hz must rise, up to half the sample rate at most")
        if self.mel_bins < 15:
            raise ValueError("subsampling needs 15 mel_bins or more")

    @property
    def window_samples(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def hop_samples(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    @property
    def fft_samples(self) -> int:
        return self.fft_size or 1 << (self.window_samples - 1).bit_length()

    @property
    def top_hz(self) -> float:
        return self.high_hz or self.sample_rate / 2

    @property
    def frame_samples(self) -> int:
        """ESPnet centres the window in a frame as long as the FFT."""
        return self.fft_samples if self.kind == "espnet" else self.window_samples

    @property
    def margin_samples(self) -> int:
        """How far a recording is mirrored at each end, before it is cut into frames."""
        return self.fft_samples // 2 if self.kind == "espnet" else 0


def _kaldi_window_and_filters(config: FeatureConfig) -> tuple[Tensor, Tensor]:
    """The triangles are straight on the mel scale."""
    povey = torch.hann_window(config.window_samples, periodic=False).pow(0.85)
    bins, band = (1127 * torch.log1p(hz / 700) for hz in _bins_and_band_hz(config))
    # The window's first weight is zero, so pre-emphasis needs no sample before the frame.
    return povey[1:] * _INT16_SCALE, _triangles(bins, _spaced(band, config))


def _espnet_window_and_filters(config: FeatureConfig) -> tuple[Tensor, Tensor]:
    """Slaney's scale, linear up to 1 kHz; the triangles are straight in hertz, and of area 1."""
    spare, step = config.fft_samples - config.window_samples, math.log(6.4) / 27
    hann = nn.functional.pad(
        torch.hann_window(config.window_samples), (spare // 2, spare - spare // 2)
    )
    bins, band = _bins_and_band_hz(config)
    mels = _spaced(
        torch.where(band < 1000, band * 15 / 1000, 15 + (band / 1000).log() / step), config
    )
    edges = torch.where(mels < 15, mels * 1000 / 15, 1000 * ((mels - 15) * step).exp())
    return hann, _triangles(bins, edges) * 2 / (edges[2:] - edges[:-2])


def _bins_and_band_hz(config: FeatureConfig) -> tuple[Tensor, Tensor]:
    bins = torch.fft.rfftfreq(config.fft_samples, 1 / config.sample_rate, dtype=torch.float64)
    return bins, bins.new_tensor([config.low_hz, config.top_hz])


def _spaced(band: Tensor, config: FeatureConfig) -> Tensor:
    return torch.linspace(band[0], band[1], config.mel_bins + 2, dtype=band.dtype)


def _triangles(bins: Tensor, edges: Tensor) -> Tensor:
    """[bins, filters]: filter i rises from edge i to edge i + 1, and falls to edge i + 2."""
    offsets, widths = bins[:, None] - edges, edges.diff()
    return torch.minimum(offsets[:, :-2] / widths[:-1], -offsets[:, 2:] / widths[1:]).clamp(min=0)


class LogMel(nn.Module):
    """Each frame reads only its own window, so a pack or a stream can be cut on any hop."""

    window: Tensor
    filters: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.size, self.hop, self.fft_size = (
            config.frame_samples,
            config.hop_samples,
            config.fft_samples,
        )
        self.kaldi = config.kind == "kaldi"
        self.floor = torch.finfo(torch.float32).eps if self.kaldi else 1e-10
        make = _kaldi_window_and_filters if self.kaldi else _espnet_window_and_filters
        for name, value in zip(("window", "filters"), make(config), strict=True):
            self.register_buffer(name, value.float(), persistent=False)
        self.register_buffer("mean", torch.zeros(config.mel_bins))
        self.register_buffer("std", torch.ones(config.mel_bins))

    def filterbank(self, samples: Tensor) -> Tensor:
        """[..., samples] to unnormalised [..., frames, mel_bins]; float32 even under autocast."""
        with torch.autocast(samples.device.type, enabled=False):
            frames = samples.unfold(-1, self.size, self.hop)
            if self.kaldi:  # remove each frame's mean, then pre-emphasise
                offset = (1 - _PREEMPHASIS) * frames.mean(-1, keepdim=True)
                emphasised = samples[..., 1:] - _PREEMPHASIS * samples[..., :-1]
                frames = emphasised.unfold(-1, self.size - 1, self.hop) - offset
            spectrum = torch.fft.rfft(frames * self.window, n=self.fft_size)
            power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
            return (power @ self.filters).clamp_(min=self.floor).log_()

    def forward(self, samples: Tensor) -> Tensor:
        return (self.filterbank(samples) - self.mean) / self.std

    def fit(self, waveforms: Iterable[Tensor]) -> None:
        """Set the global mean and deviation from `waveforms`."""
        moments = torch.zeros(3, len(self.mean), dtype=torch.float64)
        for samples in waveforms:
            if len(samples) >= self.size:
                frames = self.filterbank(samples).double()
                moments += torch.stack([frames.pow(power).sum(0) for power in range(3)])
        _, mean, square = moments / moments[0].clamp(min=1)
        self.mean.copy_(mean)
        self.std.copy_((square - mean**2).clamp(min=1e-2).sqrt())
