"""Conformer, P-Conf and Transformer blocks."""

from typing import NamedTuple

from torch import Tensor, nn

from asr.model.attention import SelfAttention
from asr.model.config import ModelConfig
from asr.model.convolution import Convolution
from asr.model.dropout import Dropout
from asr.model.reach import Reach


class Cache(NamedTuple):
    """A block's memory of its streams' past. A pack has none."""

    attention: Tensor | None = None  # [streams, left_frames, 2 * width]
    convolution: Tensor | None = None  # [streams, past_taps, width]


class FeedForward(nn.Sequential):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(
            nn.LayerNorm(config.width),
            nn.Linear(config.width, config.feed_forward),
            nn.SiLU(),
            Dropout(config.dropout),
            nn.Linear(config.feed_forward, config.width),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Spelt out, since `compile()` passes over the methods of PyTorch's own modules."""
        return super().forward(x)


class ConformerBlock(nn.Module):
    """In a P-Conf, attention and convolution read the same input, and their outputs are summed."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.parallel = config.block == "pconf"
        self.first_feed_forward = FeedForward(config)
        self.attention = SelfAttention(config)
        self.convolution = Convolution(
            config.width, config.kernel, config.convolution, config.convolution_norm == "fixed"
        )
        self.second_feed_forward = FeedForward(config)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        self.history_frames = max(self.convolution.past_taps)

    def forward(
        self, x: Tensor, reach: Reach, rotation: Tensor, cache: Cache
    ) -> tuple[Tensor, Cache]:
        x = x.add(self.dropout(self.first_feed_forward(x)), alpha=0.5)
        attended, keys = self.attention(x, reach, rotation, cache.attention)
        mixed = x + self.dropout(attended)
        convolved, taps = self.convolution(x if self.parallel else mixed, reach, cache.convolution)
        x = mixed + self.dropout(convolved)
        x = x.add(self.dropout(self.second_feed_forward(x)), alpha=0.5)
        return self.norm(x), Cache(keys, taps)


class TransformerBlock(nn.Module):
    history_frames = 0

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.feed_forward = FeedForward(config)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, x: Tensor, reach: Reach, rotation: Tensor, cache: Cache
    ) -> tuple[Tensor, Cache]:
        attended, keys = self.attention(x, reach, rotation, cache.attention)
        x = x + self.dropout(attended)
        return x + self.dropout(self.feed_forward(x)), Cache(keys, cache.convolution)
