"""Other toolkits' Conformer encoders, between our features and our heads."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from asr.data.features import LogMel
from asr.data.tokenizer import BLANK
from asr.model.chunking import Chunking
from asr.model.config import ModelConfig
from asr.model.decoder import Decoder, pad_tokens
from asr.train.batches import Example
from asr.train.config import TrainingConfig
from asr.train.loss import attention_loss


class SpeechBrain(nn.Module):
    """The rotary DCConv Conformer, with the front end of SpeechBrain's LibriSpeech recipes."""

    def __init__(self, config: ModelConfig, chunking: Chunking) -> None:
        from speechbrain.lobes.models.convolution import ConvolutionFrontEnd
        from speechbrain.lobes.models.transformer.TransformerASR import TransformerASR
        from speechbrain.utils.dynamic_chunk_training import DynChunkTrainConfig

        super().__init__()
        chunk, left, bins = chunking.chunk_frames, chunking.left_frames, config.features.mel_bins
        assert chunk is not None and left is not None
        self.chunks = DynChunkTrainConfig(chunk, left // chunk)
        self.front_end = ConvolutionFrontEnd(
            (1, 16, bins), 2, 1, out_channels=[64, 32], strides=[2, 2], residuals=[False] * 2,
            dropout=0.0,
        )  # fmt: skip
        self.model = TransformerASR(
            tgt_vocab=1,
            input_size=32 * bins // 4,
            d_model=config.width,
            nhead=config.heads,
            num_encoder_layers=config.layers,
            num_decoder_layers=0,
            d_ffn=config.feed_forward,
            dropout=config.dropout,
            kernel_size=config.kernel,
            encoder_module="conformer",
            attention_type="RoPEMHA",
            normalize_before=True,
            causal=False,
        )
        self.blocks = list(self.model.encoder.layers)
        for block in self.blocks:
            block.mha_layer.dropout = 0.0  # like ours and ESPnet's

    def forward(self, features: Tensor, shares: Tensor) -> Tensor:
        return self.model.encode(self.front_end(features), shares, dynchunktrain_config=self.chunks)


class Espnet(nn.Module):
    """The Conformer with Transformer-XL positions and wide subsampling. It has no chunks."""

    def __init__(self, config: ModelConfig, chunking: Chunking) -> None:
        from espnet2.asr.encoder.conformer_encoder import ConformerEncoder

        super().__init__()
        self.model = ConformerEncoder(
            config.features.mel_bins,
            config.width,
            attention_heads=config.heads,
            linear_units=config.feed_forward,
            num_blocks=config.layers,
            dropout_rate=config.dropout,
            positional_dropout_rate=config.dropout,
            cnn_module_kernel=config.kernel,
            macaron_style=True,
            rel_pos_type="latest",
            use_flash_attn=False,  # it does not apply to these positions
        )
        self.blocks = list(self.model.encoders)

    def forward(self, features: Tensor, shares: Tensor) -> Tensor:
        return self.model(features, (shares * features.shape[1]).round().long())[0]


PEERS: dict[str, type[SpeechBrain | Espnet]] = {"speechbrain": SpeechBrain, "espnet2": Espnet}


class PaddedBatch(NamedTuple):
    samples: Tensor  # [batch, samples]
    shares: Tensor  # [batch]: each utterance's length, as a share of the longest
    tokens: Tensor  # [batch, tokens + 2]
    frame_counts: tuple[int, ...]
    token_counts: tuple[int, ...]


def pad_batch(examples: Sequence[Example], config: TrainingConfig) -> PaddedBatch:
    waveforms, texts, _ = zip(*examples, strict=True)
    samples = pad_sequence([torch.from_numpy(part) for part in waveforms], batch_first=True)
    sizes = [len(waveform) for waveform in waveforms]
    counts = tuple(map(config.model.grid.frames, sizes)), tuple(map(len, texts))
    return PaddedBatch(samples, torch.tensor(sizes) / max(sizes), pad_tokens(texts), *counts)


class PaddedNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, config: TrainingConfig, vocabulary: int) -> None:
        super().__init__()
        self.encoder, self.loss = encoder, config.loss
        self.features = LogMel(config.model.features)
        self.ctc = nn.Linear(config.model.width, vocabulary)
        self.decoder = Decoder(config.model, vocabulary)

    def forward(self, batch: PaddedBatch) -> Tensor:
        """The joint loss, with PyTorch's CTC loss, as the peers compute it."""
        encoded = self.encoder(self.features(batch.samples), batch.shares)
        log_probs = self.ctc(encoded).float().log_softmax(-1).transpose(0, 1)
        counts = torch.tensor(batch.frame_counts), torch.tensor(batch.token_counts)
        ctc = functional.ctc_loss(log_probs, batch.tokens[:, 1:], *counts, BLANK, "sum")
        frames = encoded.shape[1]
        padding = torch.arange(frames, device=encoded.device) >= frames * batch.shares[:, None]
        attention = attention_loss(self.decoder, batch.tokens, encoded, padding, self.loss)
        return self.loss.ctc_weight * ctc + (1 - self.loss.ctc_weight) * attention
