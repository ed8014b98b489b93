"""A tiny network and its batches."""

import numpy as np
import torch

from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.train.batches import Example, make_batch
from asr.train.config import TrainingConfig

VOCABULARY = 32
SHAPE = {"layers": 2, "width": 32, "heads": 2, "feed_forward": 48, "subsampling_channels": 4}
CONFIG = TrainingConfig(model=ModelConfig(**SHAPE, kernel=7, dropout=0.0))


def make_network(model=CONFIG.model):
    torch.manual_seed(0)
    network = Network(model, VOCABULARY)
    network.features.fit([torch.randn(16_000)])
    return network


def noise(frames):
    """An example that depends on its length alone, with a token for every four frames."""
    rng = np.random.default_rng(frames)
    waveform = rng.standard_normal(CONFIG.model.grid.samples(frames), np.float32)
    return Example(waveform, rng.integers(3, VOCABULARY, frames // 4).tolist(), rng)


def noise_batch(lengths, chunking, capacity=None):
    return make_batch([noise(frames) for frames in lengths], CONFIG, chunking, capacity)


def flat_gradient(network):
    return torch.cat([weight.grad.flatten() for weight in network.parameters()]).cpu()
