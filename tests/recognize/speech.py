"""The trained demo model and its test utterances, loaded once."""

from functools import cache

import jiwer
import numpy as np

import asr
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest

RATE = 16_000


@cache
def recognizer_of(exp):
    return asr.load(exp / "model", device="cpu")


@cache
def utterances(exp):
    """The waveforms and their texts."""
    rows = list(read_manifest(exp / "data/test.jsonl"))
    return [read_utterance(row, RATE) for row in rows], [row.text for row in rows]


def joined(waveforms, pause_seconds=1.0):
    """Each waveform followed by faint noise."""
    pause = np.random.default_rng(0).normal(0, 1e-4, round(pause_seconds * RATE)).astype("f4")
    return np.concatenate([part for waveform in waveforms for part in (waveform, pause)])


def pcm(samples):
    return np.round(samples * 32767).astype("<i2")


def wer(said, heard):
    return 100 * jiwer.wer(" ".join(said), " ".join(heard))
