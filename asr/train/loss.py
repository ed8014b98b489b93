"""The joint CTC-attention loss of a pack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asr.data.augment import SpecMasks
from asr.data.packing import Pack
from asr.data.tokenizer import BLANK, END
from asr.model.chunking import Chunking
from asr.model.network import Network
from asr.train.config import LossConfig


class Targets(NamedTuple):
    """Utterances of similar length, padded: the heads need a batch dimension."""

    frames: Tensor  # [batch, frames]: rows of the pack
    padding: Tensor  # [batch, frames]
    tokens: Tensor  # [batch, tokens + 2]: END, the text, END, then BLANK
    frame_counts: tuple[int, ...]
    token_counts: tuple[int, ...]


class Batch(NamedTuple):
    pack: Pack
    masks: SpecMasks
    targets: list[Targets]
    chunking: Chunking
    weight: float  # 0 for a filler, which keeps a device with no utterance in step with the rest


def batch_losses(network: Network, batch: Batch, config: LossConfig, fast: bool) -> Tensor:
    """The joint, CTC and attention losses [3], each summed over the batch."""
    encoded = network.encode(batch.pack, batch.chunking, batch.masks, sparse=fast)
    parts = ctc_and_attention_losses(network, encoded, batch.targets, config.label_smoothing)
    joint = config.ctc_weight * parts[0] + (1 - config.ctc_weight) * parts[1]
    return batch.weight * torch.cat([joint[None], parts])


def group_targets(lengths: Sequence[int], texts: Sequence[Sequence[int]]) -> list[Targets]:
    """Each is at least half as long as its group's first, so padding at most doubles a pack."""
    starts = np.cumsum(lengths) - lengths
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if not groups or 2 * lengths[row] < lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(row)
    return [
        _pad(starts[rows], [lengths[row] for row in rows], [texts[row] for row in rows])
        for rows in groups
    ]


def _pad(starts: np.ndarray, lengths: list[int], texts: list[Sequence[int]]) -> Targets:
    positions, sizes = np.arange(lengths[0]), np.array(lengths)[:, None]
    tokens = np.full((len(texts), max(map(len, texts)) + 2), BLANK)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text) + 2] = [END, *text, END]
    frames, padding = starts[:, None] + np.minimum(positions, sizes - 1), positions >= sizes
    tensors = torch.from_numpy(frames), torch.from_numpy(padding), torch.from_numpy(tokens)
    return Targets(*tensors, tuple(lengths), tuple(map(len, texts)))


def ctc_and_attention_losses(
    network: Network, encoded: Tensor, groups: Sequence[Targets], label_smoothing: float
) -> Tensor:
    """Both losses [2], summed over the utterances of `encoded` [frames, width]."""
    ctc = attention = encoded.new_zeros((), dtype=torch.float32)
    for group in groups:
        padded = encoded.index_select(0, group.frames.flatten()).unflatten(0, group.frames.shape)
        ctc = ctc + functional.ctc_loss(
            network.log_probs(padded).transpose(0, 1),
            group.tokens[:, 1:],
            group.frame_counts,  # type: ignore[arg-type]
            group.token_counts,  # type: ignore[arg-type]
            blank=BLANK,
            reduction="sum",
        )
        if network.decoder is not None:
            attention = attention + functional.cross_entropy(
                network.decoder(group.tokens[:, :-1], padded, group.padding).flatten(0, 1).float(),
                group.tokens[:, 1:].flatten(),
                ignore_index=BLANK,
                label_smoothing=label_smoothing,
                reduction="sum",
            )
    return torch.stack([ctc, attention])
