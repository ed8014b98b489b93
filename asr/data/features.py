"""Kaldi's log-mel filterbank with global normalisation, computed on the model's device."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks

from asr.settings import Positive, PositiveInt, Settings

_PREEMPHASIS = 0.97
_INT16_SCALE = 32768.0


class FeatureConfig(Settings, frozen=True):
    sample_rate: PositiveInt = 16_000
    window_ms: Positive = 25.0
    hop_ms: Positive = 10.0
    mel_bins: PositiveInt = 80

    def __post_init__(self) -> None:
        if not 1 <= self.hop_samples <= self.window_samples:
            raise ValueError("hop_ms must be at least one sample and at most window_ms")
        if self.mel_bins < 15:
            raise ValueError("subsampling needs 15 mel_bins or more")

    @property
    def window_samples(self) -> int:
        return round(self.sample_rate * self.window_ms / 1000)

    @property
    def hop_samples(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)


class LogMel(nn.Module):
    """Each frame reads only its own window, so a pack or a stream can be cut on any hop."""

    window: Tensor
    filters: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.size, self.hop = config.window_samples, config.hop_samples
        self.fft_size = 1 << (self.size - 1).bit_length()
        povey = torch.hann_window(self.size, periodic=False).pow(0.85)
        filters, _ = get_mel_banks(
            config.mel_bins, self.fft_size, config.sample_rate, 20.0, 0.0, 100.0, -500.0, 1.0
        )
        # The window's first weight is zero, so pre-emphasis needs no sample before the frame.
        self.register_buffer("window", povey[1:] * _INT16_SCALE, persistent=False)
        self.register_buffer("filters", nn.functional.pad(filters, (0, 1)).T, persistent=False)
        self.register_buffer("mean", torch.zeros(config.mel_bins))
        self.register_buffer("std", torch.ones(config.mel_bins))

    def filterbank(self, samples: Tensor) -> Tensor:
        """[..., samples] to unnormalised [..., frames, mel_bins]; float32 even under autocast."""
        with torch.autocast(samples.device.type, enabled=False):
            offset = samples.unfold(-1, self.size, self.hop).mean(-1, keepdim=True)
            emphasised = samples[..., 1:] - _PREEMPHASIS * samples[..., :-1]
            frames = emphasised.unfold(-1, self.size - 1, self.hop) - (1 - _PREEMPHASIS) * offset
            spectrum = torch.fft.rfft(frames.mul_(self.window), n=self.fft_size)
            power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
            return (power @ self.filters).clamp_(min=torch.finfo(torch.float32).eps).log_()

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
