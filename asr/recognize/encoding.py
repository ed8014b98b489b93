"""Whole utterances through the encoder, in batches: offline, or by the true streaming path."""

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
    encoded = network.encode(pack) if chunking == FULL_CONTEXT else network.encode(pack, chunking)
    return list(encoded.split(pack.lengths))


def encode_streamed(
    network: Network, waveforms: Sequence[np.ndarray], windowing: Windowing
) -> list[Tensor]:
    longest = network.grid.recording_frames(max(map(len, waveforms)))
    windowing = replace(windowing, left_frames=min(windowing.left_frames, longest))
    state = network.initial_state(windowing.left_frames)
    streams = [EncoderStream(state, network.grid.mirrored(w), ended=True) for w in waveforms]
    nothing = encode_packed(network, [waveforms[0][:0]])
    return [torch.cat(parts or nothing) for parts in advance(network, streams, windowing)]
