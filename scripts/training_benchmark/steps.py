"""Time whole updates: the transfer, features, both losses, backward, clipping and AdamW."""

import math
import resource
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader

from asr.data.schedule import Schedule
from asr.data.tokenizer import END, TokenizerConfig
from asr.kernels.attention import BLOCK_FRAMES
from asr.model.chunking import Chunking
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.train.batches import Example, make_batch
from asr.train.config import TrainingConfig
from asr.train.loss import batch_losses
from asr.train.step import arm_optimizer, compile_blocks, make_optimizer, precision
from training_benchmark.peers import PEERS, PaddedNetwork, pad_batch

VOCABULARY = TokenizerConfig().size
TOKENS_PER_SECOND = 4
GPU_PASSES = 3

Trainee = tuple[nn.Module, Callable[[Any], Tensor], list[Any]]  # a network, its loss, its batches


class Row(NamedTuple):
    name: str
    peer: str | None = None  # its package
    model: ModelConfig = ModelConfig()
    chunking: Chunking = Chunking(16, 32)
    compiled: bool = False  # ours always is, on a GPU
    cuda_graphs: bool = False


class Timing(NamedTuple):
    rate: float  # seconds of audio per second; on the CPU, per CPU second
    wall_rate: float
    peak_gib: float
    warm_up_seconds: float
    parameters: int


def time_row(row: Row, batch_seconds: float, count: int, device: torch.device) -> Timing:
    """Run this in a process of its own, which then holds one row's memory and compiled code."""
    torch.manual_seed(0)
    gpu, config = device.type == "cuda", TrainingConfig(model=row.model)
    rate = config.model.grid.rate
    groups = sorted_batches(batch_seconds, count, rate)
    network, loss_of, batches = (_peer if row.peer else _ours)(row, config, groups, device)
    batches = list(DataLoader(batches, None, collate_fn=lambda batch: batch, pin_memory=gpu))  # type: ignore[arg-type]
    optimizer = make_optimizer(network, config.optim)

    def train(batches: Sequence[Any]) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        for batch in batches:
            with precision(device, gpu):
                loss = loss_of(move_data_to_device(batch, device))
            (loss / batch_seconds).backward()
            skipped = arm_optimizer(optimizer, 1e-5, config.optim.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        if skipped:  # reading it also waits for the GPU
            raise ArithmeticError("the gradient is not finite")
        return time.perf_counter() - wall, time.process_time() - cpu

    # On a GPU, the peers meet every shape before the clock starts.
    warm_up, _ = train(batches if gpu else batches[:1])
    passes = GPU_PASSES if gpu else 1
    wall, cpu = train(batches * passes)
    seconds = passes * sum(len(example.waveform) for group in groups for example in group) / rate
    peak = _peak_bytes(row, gpu)
    parameters = sum(weight.numel() for weight in network.parameters())
    return Timing(
        seconds / (wall if gpu else cpu), seconds / wall, peak / 2**30, warm_up, parameters
    )


def _peak_bytes(row: Row, gpu: bool) -> int:
    if not gpu:
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # A graph's activations count as reserved, not as allocated.
    return (
        torch.cuda.max_memory_reserved if row.cuda_graphs else torch.cuda.max_memory_allocated
    )()


def sorted_batches(batch_seconds: float, count: int, rate: int) -> list[list[Example]]:
    """Noise with lengths like LibriSpeech's, in evenly spaced batches of a large sorted corpus."""
    rng = np.random.default_rng(0)
    corpus = np.sort(np.concatenate([rng.uniform(1.5, 12, 25_000), rng.uniform(12, 16.5, 75_000)]))
    numbers = corpus.cumsum() // batch_seconds
    chosen = (np.arange(count) + 0.5) * numbers[-1] // count

    def example(seconds: float) -> Example:
        tokens = rng.integers(END + 1, VOCABULARY, round(TOKENS_PER_SECOND * seconds))
        noise = rng.standard_normal(round(seconds * rate), np.float32) / 30
        return Example(noise, tokens.tolist(), rng)

    return [[example(seconds) for seconds in corpus[numbers == number]] for number in chosen]


def _ours(
    row: Row, config: TrainingConfig, groups: list[list[Example]], device: torch.device
) -> Trainee:
    """The peers' utterances, shuffled and packed as in training."""
    network, fast = Network(config.model, VOCABULARY).to(device), device.type == "cuda"
    if fast:
        compile_blocks(network, row.cuda_graphs)
    examples, grid = [example for group in groups for example in group], config.model.grid
    slots = grid.slots(grid.frames(np.array([len(example.waveform) for example in examples])))
    schedule = Schedule([slots], slots.sum() / len(groups) + 1, seed=0)
    capacity = BLOCK_FRAMES * math.ceil(schedule.capacity(1) / BLOCK_FRAMES) if fast else None
    batches = [
        make_batch([examples[number] for number in rows], config, row.chunking, capacity)
        for _, rows in schedule.updates(range(schedule.updates_per_epoch))
    ]
    return network, lambda batch: batch_losses(network, batch, config.loss, fast)[0], batches


def _peer(
    row: Row, config: TrainingConfig, groups: list[list[Example]], device: torch.device
) -> Trainee:
    assert row.peer is not None
    with redirect_stdout(sys.stderr):  # ESPnet prints as it is imported
        encoder = PEERS[row.peer](config.model, row.chunking)
    network = PaddedNetwork(encoder, config, VOCABULARY).to(device)
    if row.compiled:
        for block in encoder.blocks:
            block.compile(dynamic=True)
    return network, network, [pad_batch(group, config) for group in groups]
