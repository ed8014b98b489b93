"""The stack of blocks."""

from collections.abc import Sequence

from torch import Tensor, nn

from asr.model.attention import rotation_of
from asr.model.blocks import Cache, ConformerBlock, TransformerBlock
from asr.model.config import ModelConfig
from asr.model.dropout import Dropout
from asr.model.reach import Reach


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        block = TransformerBlock if config.block == "transformer" else ConformerBlock
        blocks = [block(config) for _ in range(config.layers)]
        self.head_width = config.width // config.heads
        self.history_frames = blocks[0].history_frames
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self, x: Tensor, reach: Reach, caches: Sequence[Cache] | None = None
    ) -> tuple[Tensor, list[Cache]]:
        """[..., frames, width] to the same shape, with each block's next cache."""
        rotation = rotation_of(reach.positions, self.head_width)
        x = self.dropout(x.to(self.norm.weight.dtype))  # the residual stays float32 under autocast
        updated = []
        for layer, block in enumerate(self.blocks):
            x, cache = block(x, reach, rotation, caches[layer] if caches else Cache())
            updated.append(cache)
        return self.norm(x), updated
