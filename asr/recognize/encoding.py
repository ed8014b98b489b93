"""Whole recordings through the encoder, in batches: offline, or by the true streaming path."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from asr.data.packing import pack_waveforms
from asr.model.chunking import FULL_CONTEXT, Chunking
from asr.model.network import Network
from asr.recognize.streaming import EncoderStream, Windowing, advance


def batches(
    waveforms: Iterable[np.ndarray], network: Network, streaming: bool
) -> Iterator[list[np.ndarray]]:
    """Group recordings in order. A pack should suit the CPU's cache; windows are small anyway."""
    on_cpu = network.device.type == "cpu"
    seconds, most = (600 if streaming else 60, 32) if on_cpu else (1500, 256)
    batch: list[np.ndarray] = []
    for waveform in waveforms:
        batch.append(waveform)
        if len(batch) == most or sum(map(len, batch)) >= seconds * network.grid.rate:
            yield batch
            batch = []
    if batch:
        yield batch


@torch.inference_mode()
def encode_packed(
    network: Network, waveforms: Sequence[np.ndarray], chunking: Chunking = FULL_CONTEXT
) -> list[Tensor]:
    pack = pack_waveforms(waveforms, network.grid).to(network.device)
    return list(network.encode(pack, chunking).split(pack.lengths))


def encode_streamed(
    network: Network, waveforms: Sequence[np.ndarray], windowing: Windowing
) -> list[Tensor]:
    longest = network.grid.frames(max(map(len, waveforms)))
    windowing = replace(windowing, left_frames=min(windowing.left_frames, longest))
    state = network.initial_state(windowing.left_frames)
    streams = [EncoderStream(state, waveform, ended=True) for waveform in waveforms]
    nothing = state.attention.new_zeros(0, network.config.width)
    return [torch.cat([nothing, *parts]) for parts in advance(network, streams, windowing)]


def encode_offline(
    network: Network, waveforms: Sequence[np.ndarray], trained_seconds: float
) -> list[Tensor]:
    """Full context, up to twice the longest utterance of training.

    Attention does not generalise far past the distances that it was trained on, and its cost is
    quadratic. So longer recordings take overlapping windows that span about that utterance.
    """
    trained = max(round(trained_seconds * 1000 / network.grid.frame_ms), 4)
    windowing = Windowing(trained * 3 // 4, trained // 2, trained // 4)
    is_long = [network.grid.frames(len(waveform)) > 2 * trained for waveform in waveforms]
    short = [w[:0] if long else w for w, long in zip(waveforms, is_long, strict=True)]
    encoded = encode_packed(network, short)
    for row in np.flatnonzero(is_long):
        (encoded[row],) = encode_streamed(network, [waveforms[row]], windowing)
    return encoded
