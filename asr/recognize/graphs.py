"""Replay the streams' window as a CUDA graph: launching its kernels takes longer than they run."""

from collections.abc import Callable

import torch
from torch import Tensor

from asr.model.network import Network, StreamState

_WARM_UP_PASSES = 3

Outputs = tuple[Tensor, StreamState]


class WindowGraphs:
    """Stands in for `Network.encode_window`. Each call overwrites the outputs of earlier ones.

    Batches are padded to a power of two, so streams come and go with few captures.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._graphs: dict[tuple[object, ...], tuple[list[Tensor], Callable[[], Outputs]]] = {}

    def __call__(
        self, samples: Tensor, present: Tensor, state: StreamState, commit_frames: int
    ) -> Outputs:
        inputs, streams = [samples, present, *state], len(samples)
        rows = 1 << (streams - 1).bit_length()
        key = rows, commit_frames, *(part.shape[1:] for part in inputs)
        if key not in self._graphs:
            # No row reads another, so spare rows may go on holding whatever they last held.
            fixed = [torch.cat([part[:1]] * rows) for part in inputs]
            arguments = fixed[0], fixed[1], StreamState(*fixed[2:]), commit_frames
            replay = capture(lambda: self._network.encode_window(*arguments), samples.device)
            self._graphs[key] = fixed, replay
        fixed, replay = self._graphs[key]
        for target, part in zip(fixed, inputs, strict=True):
            target[:streams].copy_(part)
        encoded, state = replay()
        return encoded[:streams], StreamState(*(part[:streams] for part in state))


def capture(run: Callable[[], Outputs], device: torch.device) -> Callable[[], Outputs]:
    """A function that repeats `run` on the same tensors, and returns the same output tensors."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):  # planning FFTs and choosing kernels cannot be captured
        for _ in range(_WARM_UP_PASSES):
            run()
    # A server's other threads go on using the GPU meanwhile.
    with (
        torch.cuda.device(device),
        torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
    ):
        outputs = run()

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay
