"""Packed batches described frame by frame, independently of the model's own reach."""

import subprocess
import sys

import torch


def make_bounds(lengths, chunk_frames):
    """int32 [4, T]: each frame's utterance start, chunk start, chunk end and utterance end."""
    rows = []
    for length in lengths:
        start, end = len(rows), len(rows) + length
        for frame in range(length):
            chunk_start = start + frame - frame % chunk_frames
            rows.append((start, chunk_start, min(chunk_start + chunk_frames, end), end))
    return torch.tensor(rows, dtype=torch.int32).reshape(-1, 4).T.contiguous()


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gradients(function, *inputs):
    """The function's output, then its inputs' gradients under a fixed random output gradient."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, randn(*output.shape, seed=9).to(output))


def run_python(code):
    """The output of code in a fresh interpreter."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
