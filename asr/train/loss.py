"""The joint CTC-attention loss of a pack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

from asr.data.augment import SpecMasks
from asr.data.packing import Pack
from asr.data.tokenizer import BLANK
from asr.kernels.attention import DENSE_BACKENDS
from asr.kernels.ctc import Transcripts, ctc_losses
from asr.model.chunking import Chunking
from asr.model.decoder import Decoder, pad_tokens
from asr.model.network import Network
from asr.train.config import LossConfig

Texts = Sequence[Sequence[int]]


class Targets(NamedTuple):
    """Some of a pack's utterances, padded: the decoder needs a batch dimension."""

    frames: Tensor  # [batch, frames]: rows of the pack
    padding: Tensor  # [batch, frames]
    tokens: Tensor  # from `pad_tokens`


class Batch(NamedTuple):
    pack: Pack
    masks: SpecMasks
    transcripts: Transcripts
    targets: list[Targets]
    chunking: Chunking
    weight: float  # 0 for a filler, which keeps a device with no utterance in step with the rest


def batch_losses(network: Network, batch: Batch, config: LossConfig, fast: bool) -> Tensor:
    """The joint, CTC and attention losses [3], each summed over the batch."""
    encoded = network.encode(batch.pack, batch.chunking, batch.masks, sparse=fast)
    ctc = ctc_losses(network.log_probs(encoded), batch.transcripts, BLANK).sum()
    attention = torch.zeros_like(ctc)
    if network.decoder is not None:
        for frames, padding, tokens in batch.targets:
            memory = encoded.index_select(0, frames.flatten()).unflatten(0, frames.shape)
            attention = attention + attention_loss(network.decoder, tokens, memory, padding, config)
    joint = config.ctc_weight * ctc + (1 - config.ctc_weight) * attention
    return batch.weight * torch.stack([joint, ctc, attention])


def attention_loss(
    decoder: Decoder, tokens: Tensor, memory: Tensor, padding: Tensor, config: LossConfig
) -> Tensor:
    """The summed loss of a `Targets`' tokens, given their frames [batch, frames, width]."""
    with sdpa_kernel(DENSE_BACKENDS):
        logits = decoder(tokens[:, :-1], memory, padding)
    return functional.cross_entropy(
        logits.flatten(0, 1).float(),
        tokens[:, 1:].flatten(),
        ignore_index=BLANK,
        label_smoothing=config.label_smoothing,
        reduction="sum",
    )


def make_transcripts(lengths: Sequence[int], texts: Texts) -> Transcripts:
    token_counts = torch.tensor([len(text) for text in texts])
    return Transcripts(pad_tokens(texts)[:, 1:].contiguous(), token_counts, torch.tensor(lengths))


def group_targets(lengths: Sequence[int], texts: Texts, fewest: bool = False) -> list[Targets]:
    """Group utterances by length, so that padding at most doubles each of them.

    On a GPU a group's launches cost more than its padding. With `fewest`, padding may double the
    group as a whole, so that most packs are one group.
    """
    starts, sizes = np.cumsum(lengths) - lengths, np.array(lengths)
    rows, groups = np.argsort(-sizes, kind="stable"), []
    while len(rows):
        spare = 2 * sizes[rows] - sizes[rows[0]]
        own, rows = np.split(rows, [np.count_nonzero((spare.cumsum() if fewest else spare) >= 0)])
        positions, counts = np.arange(sizes[own[0]]), sizes[own, None]
        frames = torch.from_numpy(starts[own, None] + np.minimum(positions, counts - 1))
        padding = torch.from_numpy(positions >= counts)
        groups.append(Targets(frames, padding, pad_tokens([texts[row] for row in own])))
    return groups
