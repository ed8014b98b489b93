"""The attention decoder, which shapes the encoder in training and can rescore hypotheses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from asr.data.tokenizer import BLANK, END
from asr.model.attention import sinusoids
from asr.model.config import ModelConfig
from asr.model.dropout import Dropout


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, config.width)
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                config.width,
                config.decoder_heads or config.heads,
                config.decoder_feed_forward or config.feed_forward,
                config.dropout,
                batch_first=True,
                norm_first=True,
            )
            for _ in range(config.decoder_layers)
        )
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0  # as in the encoder; it would rule out the fused kernels
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, vocabulary)

    def forward(self, tokens: Tensor, memory: Tensor, padding: Tensor | None) -> Tensor:
        """Next-token logits [batch, tokens, vocabulary].

        `memory` is the encoder's output [batch, frames, width], and `padding` [batch, frames]
        marks its frames that do not exist.
        """
        count = tokens.shape[1]
        positions = sinusoids(torch.arange(count, device=tokens.device), memory.shape[-1])
        future = torch.ones(count, count, dtype=torch.bool, device=tokens.device).triu(1)
        x = self.dropout(self.embedding(tokens) + positions)
        for layer in self.layers:
            x = layer(x, memory, future, memory_key_padding_mask=padding, tgt_is_causal=True)
        return self.output(self.norm(x))


def pad_tokens(texts: Sequence[Sequence[int]]) -> Tensor:
    """[batch, tokens + 2]: END, the text, END, then BLANK."""
    tokens = np.full((len(texts), max(map(len, texts)) + 2), BLANK)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text) + 2] = [END, *text, END]
    return torch.from_numpy(tokens)
