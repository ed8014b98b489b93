import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchaudio.compliance import kaldi

from asr.data.augment import AugmentConfig, draw_masks
from asr.data.features import FeatureConfig, LogMel
from asr.data.packing import pack_waveforms
from tests.model.small import noise, small_config


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_the_filterbank_is_kaldis(rate):
    samples = torch.from_numpy(noise(12_345)) + 0.05
    expected = kaldi.fbank(32768 * samples[None], num_mel_bins=40, sample_frequency=rate)
    features = LogMel(FeatureConfig(sample_rate=rate, mel_bins=40))
    assert_close(features.filterbank(samples), expected, atol=2e-3, rtol=0)


def test_statistics_are_over_all_frames_and_features_stay_float32():
    features, waveforms = (
        LogMel(FeatureConfig()),
        [torch.from_numpy(noise(n)) for n in (9000, 30_000)],
    )
    features.fit([*waveforms, torch.zeros(10)])
    with torch.autocast("cpu", torch.bfloat16):
        frames = torch.cat([features(samples) for samples in waveforms])
    assert_close(frames.mean(dim=0), torch.zeros(80), atol=1e-4, rtol=0)
    assert_close(frames.std(dim=0, correction=0), torch.ones(80), atol=1e-4, rtol=0)


def test_an_utterances_masks_stay_within_their_limits_and_ignore_its_neighbours():
    grid, config = small_config().grid, AugmentConfig(time_masks=2, frequency_mask_bins=10)

    def masked(sizes, seeds):
        pack = pack_waveforms([noise(size) for size in sizes], grid)
        masks = draw_masks(pack, [np.random.default_rng(seed) for seed in seeds], grid, 80, config)
        return masks.apply(torch.ones(len(pack.samples) // 160, 80)) == 0

    for seed in range(10):
        alone = masked([48_000], [seed])
        assert torch.equal(masked([7000, 48_000], [99, seed])[-len(alone) :], alone)
        assert alone.any()
        assert alone.all(dim=0).sum() <= 2 * 10
        assert alone.all(dim=1).sum() <= 2 * 0.05 * len(alone)
