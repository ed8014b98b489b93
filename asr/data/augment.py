"""SpecAugment for packs: masks are drawn in the loader and applied on the training device."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from asr.data.packing import FrameGrid, Pack
from asr.settings import Count, Settings, Share

Speed = Annotated[float, msgspec.Meta(ge=0.5, le=2)]


class AugmentConfig(Settings, frozen=True):
    speeds: Annotated[tuple[Speed, ...], msgspec.Meta(min_length=1)] = (0.9, 1.0, 1.1)
    # Either way. Features are not normalised by level, so this is all that teaches a model to
    # recognise a recording quieter or louder than its corpus.
    gain_db: Annotated[float, msgspec.Meta(ge=0, le=60)] = 20.0
    frequency_masks: Count = 2
    frequency_mask_bins: Count = 27  # the widest
    time_masks: Count = 10
    time_mask_share: Share = 0.05  # the longest, as a share of the utterance
    # Masks and gain keep a new model on CTC's first plateau, so they can wait for some updates.
    start_step: Count = 0

    def at_step(self, step: int) -> "AugmentConfig":
        if step >= self.start_step:
            return self
        return msgspec.structs.replace(self, gain_db=0.0, frequency_masks=0, time_masks=0)


class SpecMasks(NamedTuple):
    frequency: Tensor  # [slots, 1, mel_bins]
    time: Tensor  # [slots, subsampling, 1]

    def apply(self, features: Tensor) -> Tensor:
        """Set the masked cells of normalised [frames, mel_bins] to zero, which is the mean."""
        masked = (self.frequency | self.time).flatten(0, 1)
        return features.masked_fill(masked[: len(features)], 0.0)


def draw_masks(
    pack: Pack,
    generators: Sequence[np.random.Generator],
    grid: FrameGrid,
    mel_bins: int,
    config: AugmentConfig,
) -> SpecMasks:
    """Each utterance draws from its own generator, so its masks ignore its neighbours."""
    slots = len(pack.samples) // grid.hop
    frequency = np.zeros((slots, 1, mel_bins), dtype=bool)
    time = np.zeros((slots, grid.subsampling, 1), dtype=bool)
    start = 0
    for length, rng in zip(pack.lengths, generators, strict=True):
        own = slice(start, start + grid.slots(length))
        frequency[own] = _stripes(rng, mel_bins, config.frequency_masks, config.frequency_mask_bins)
        frames = time[own].size
        longest = int(config.time_mask_share * frames)
        time[own] = _stripes(rng, frames, config.time_masks, longest).reshape(time[own].shape)
        start = own.stop
    return SpecMasks(torch.from_numpy(frequency), torch.from_numpy(time))


def _stripes(rng: np.random.Generator, size: int, count: int, widest: int) -> np.ndarray:
    widths = rng.integers(0, min(widest, size), (count, 1), endpoint=True)
    offsets = np.arange(size) - rng.integers(0, size - widths, endpoint=True)
    return np.logical_or.reduce((offsets >= 0) & (offsets < widths))
