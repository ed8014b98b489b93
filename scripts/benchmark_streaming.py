"""Time recognition's encoder beside SpeechBrain's, from samples to log-probabilities on the host.

Weights are random, and there is no search. Chunks are 640 ms, with 1280 ms of left context.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from omegaconf import OmegaConf
from torch import nn
from training_benchmark.peers import SpeechBrain

from asr.data.features import LogMel
from asr.data.tokenizer import TokenizerConfig
from asr.model.chunking import Chunking
from asr.model.config import ModelConfig
from asr.model.network import Network
from asr.recognize.encoding import encode_packed
from asr.recognize.exported import ExportedNetwork
from asr.recognize.graphs import WindowGraphs
from asr.recognize.live import MAX_BATCH_STREAMS
from asr.recognize.streaming import EncoderStream, Windowing, run_window
from asr.settings import convert

CHUNK_FRAMES, LEFT_FRAMES, CHUNK_SECONDS = 16, 32, 0.64
WINDOWING = Windowing(CHUNK_FRAMES, CHUNK_FRAMES, LEFT_FRAMES)
VOCABULARY = TokenizerConfig().size
UTTERANCE_SECONDS = 12
DEADLINE_SECONDS, LIVE_CHUNKS = 0.1, 8
WARM_UP_CALLS, ROUNDS, CALLS_PER_ROUND = 3, 8, 5  # the third call has its full left context

Job = Callable[[], object]
Clock = Callable[[], float]


class Ours:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.graphs = WindowGraphs(network) if network.device.type == "cuda" else None
        self.window = noise(1, network.grid.samples(CHUNK_FRAMES))[0]

    def open(self, count: int) -> list[EncoderStream]:
        state = self.network.initial_state(LEFT_FRAMES)
        return [EncoderStream(state, self.window) for _ in range(count)]

    def step(self, streams: list[EncoderStream]) -> object:
        for stream in streams:
            stream.samples = self.window
        encoded, _ = run_window(self.network, streams, WINDOWING, self.graphs)
        return self.network.log_probs(encoded).cpu()

    def streaming(self, count: int) -> Job:
        streams = self.open(count)
        return lambda: self.step(streams)

    def offline(self, count: int) -> Job:
        network = self.network
        waveforms = list(noise(count, UTTERANCE_SECONDS * network.grid.rate))
        return lambda: network.log_probs(torch.cat(encode_packed(network, waveforms))).cpu()


class Peer(nn.Module):
    """In its favour, streams move in step, utterances need no padding, and its convolutional
    front end gets no context around a chunk.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.grid, self.features = config.grid, LogMel(config.features)
        self.encoder = SpeechBrain(config, Chunking(CHUNK_FRAMES, LEFT_FRAMES))
        self.ctc = nn.Linear(config.width, VOCABULARY)
        self.eval()

    def streaming(self, count: int) -> Job:
        context = self.encoder.model.make_streaming_context(self.encoder.chunks)
        size = CHUNK_FRAMES * self.grid.hop + self.features.size - self.features.hop
        samples = noise(count, size)
        return lambda: self(samples, lambda x: self.encoder.model.encode_streaming(x, context))

    def offline(self, count: int) -> Job:
        samples = noise(count, UTTERANCE_SECONDS * self.grid.rate)
        return lambda: self(samples, self.encoder.model.encode)

    def forward(self, samples: np.ndarray, encode: Callable[..., torch.Tensor]) -> torch.Tensor:
        features = self.features(torch.from_numpy(samples).to(self.features.mean.device))
        return self.ctc(encode(self.encoder.front_end(features))).log_softmax(-1).cpu()


def noise(rows: int, samples: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, samples), np.float32) / 30


def timed(job: Job, clock: Clock) -> float:
    start = clock()
    job()
    return clock() - start


def compare(title: str, jobs: dict[str, Job], audio_seconds: float, clock: Clock) -> None:
    """The jobs take turns, so that a busy machine slows all alike. The first is the baseline."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for calls in (WARM_UP_CALLS, *[CALLS_PER_ROUND] * ROUNDS):
        for name, job in jobs.items():
            times[name] += [timed(job, clock) for _ in range(calls)]
    medians = {name: statistics.median(found[WARM_UP_CALLS:]) for name, found in times.items()}
    baseline = next(iter(medians.values()))
    print(f"\n| {title} | ms per call | audio s per s | x SpeechBrain |\n| --- |" + " ---: |" * 3)
    for name, seconds in medians.items():
        rate, ratio = audio_seconds / seconds, baseline / seconds
        print(f"| {name} | {1000 * seconds:.1f} | {rate:,.1f} | {ratio:.2f} |", flush=True)


def single(config: ModelConfig) -> None:
    import onnx_ir

    from asr.recognize.export import trace
    from asr.recognize.quantize import quantize

    torch.set_num_threads(1)
    network, peer = Network(config, VOCABULARY).eval(), Peer(config)
    systems: dict[str, Ours | Peer] = {
        "SpeechBrain, float32": peer,
        "SpeechBrain, dynamic int8": torch.ao.quantization.quantize_dynamic(peer, {nn.Linear}),
        "ours in PyTorch, float32": Ours(network),
    }
    graph = trace(network)
    with tempfile.TemporaryDirectory() as folder:
        for precision in ("float32", "int8"):
            if precision == "int8":
                quantize(graph)
            onnx_ir.save(graph, path := Path(folder, f"{precision}.onnx"))
            name = f"ours exported, {precision} ({path.stat().st_size / 1e6:.0f} MB)"
            systems[name] = Ours(cast(Network, ExportedNetwork(path, config)))
    with torch.inference_mode():
        jobs = {name: system.streaming(1) for name, system in systems.items()}
        compare("one stream, one CPU thread", jobs, CHUNK_SECONDS, time.process_time)


def batched(config: ModelConfig, count: int, device: str) -> None:
    clock = time.process_time if device == "cpu" else time.perf_counter
    ours, peer = Ours(Network(config, VOCABULARY).eval().to(device)), Peer(config).to(device)
    with torch.inference_mode():
        jobs = {"SpeechBrain": peer.streaming(count), "ours": ours.streaming(count)}
        compare(f"{count} streams", jobs, count * CHUNK_SECONDS, clock)
        jobs = {"SpeechBrain": peer.offline(count), "ours": ours.offline(count)}
        compare(f"{count} utterances, offline", jobs, count * UTTERANCE_SECONDS, clock)
        for power in range(MAX_BATCH_STREAMS.bit_length()):  # capture every size of graph
            ours.streaming(2**power)()
        most = largest(lambda streams: slow_answer(ours, streams, clock) <= DEADLINE_SECONDS, count)
    print(f"\nLive streams with 99% of chunks answered in {1000 * DEADLINE_SECONDS:g} ms: {most:,}")


def slow_answer(ours: Ours, count: int, clock: Clock) -> float:
    """The 99th percentile of the wait from a chunk's arrival to its log-probabilities.

    Arrivals are evenly staggered, and each batch takes all that are waiting. Idle time is skipped.
    """
    streams, arrivals = ours.open(count), np.arange(count * LIVE_CHUNKS) * CHUNK_SECONDS / count
    waits, now, done = np.full(len(arrivals), math.inf), 0.0, 0
    while done < len(arrivals) and now < arrivals[done] + CHUNK_SECONDS:
        now = max(now, arrivals[done])
        end = min(int(arrivals.searchsorted(now, "right")), done + min(count, MAX_BATCH_STREAMS))
        now += timed(partial(ours.step, [streams[i % count] for i in range(done, end)]), clock)
        waits[done:end], done = now - arrivals[done:end], end
    return float(np.quantile(waits, 0.99, method="higher"))


def largest(holds: Callable[[int], bool], guess: int) -> int:
    """The largest count that `holds`, to within 5%."""
    low, high = 0, guess
    while holds(high):
        low, high = high, 2 * high
    while high - low > max(1, low // 20):
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def main() -> None:
    models = Path(__file__).parents[1] / "conf" / "model"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("job", choices=("single", "batched"), help="one stream on the CPU; batches, on any GPU")
    add("--model", default="12x512x8", choices=sorted(path.stem for path in models.iterdir()))
    add("--streams", type=int, default=128, help="the size of a batch (default: 128)")
    args = parser.parse_args()
    path = models / f"{args.model}.yaml"
    config = convert(OmegaConf.to_container(OmegaConf.load(path)), ModelConfig, path)
    gpu = args.job == "batched" and torch.cuda.is_available()
    machine = torch.cuda.get_device_name() if gpu else "CPU, timed in CPU seconds"
    print(f"{args.model}, {machine}, torch {torch.__version__}", flush=True)
    torch.manual_seed(0)
    if args.job == "single":
        single(config)
    else:
        batched(config, args.streams, "cuda" if gpu else "cpu")


if __name__ == "__main__":
    main()
