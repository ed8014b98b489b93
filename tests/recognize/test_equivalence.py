"""Streaming computes what training computed."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

import asr
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest
from asr.model.chunking import Chunking
from asr.recognize.encoding import encode_packed, encode_streamed
from asr.recognize.streaming import EncoderStream, Windowing, advance
from tests.model.small import VARIANTS, noise, small_network, variant_name

every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=variant_name)
lengths = st.integers(0, 24_000)


def feed(network, waveform, cuts, windowing):
    stream = EncoderStream(network.initial_state(windowing.left_frames))
    outputs = [torch.zeros(0, network.config.width)]
    for start, end in pairwise([0, *sorted(cuts), len(waveform)]):
        stream.extend(waveform[start:end], network.grid)
        outputs += advance(network, [stream], windowing)[0]
    stream.extend(waveform[:0], network.grid, ended=True)
    return torch.cat(outputs + advance(network, [stream], windowing)[0])


@every_variant
@settings(max_examples=12)
@given(st.integers(1, 12), st.integers(0, 20), lengths, st.lists(lengths, max_size=6))
def test_streaming_equals_the_masked_pass_however_samples_are_cut(variant, chunk, left, size, cuts):
    network, waveform = small_network(**variant), noise(size)
    (masked,) = encode_packed(network, [waveform], Chunking(chunk, left, cut_regular=True))
    cuts = [
        min(cut + step, size) for cut in cuts for step in (0, 0, 1)
    ]  # empty and 1-sample pieces
    streamed = feed(network, waveform, cuts, Windowing(chunk, chunk, left))
    assert_close(streamed, masked, atol=1e-4, rtol=0)


@pytest.mark.parametrize("frames", range(8, 17))
def test_the_last_chunk_is_flushed_at_every_remainder(frames):
    network = small_network()
    waveform = noise(network.grid.samples(frames))
    (masked,) = encode_packed(network, [waveform], Chunking(8, 8))
    assert len(masked) == frames
    assert_close(feed(network, waveform, [], Windowing(8, 8, 8)), masked, atol=1e-4, rtol=0)


class SlowWindow:
    """One window by the definitions, frame by frame, with every committed frame kept."""

    def __init__(self, start, frames, hop, left):
        self.start, self.frames, self.hop, self.left = start, frames, hop, left
        self.positions = torch.arange(start + frames)

    def remember(self, past, new):
        joined = new if past is None else torch.cat([past, new])
        return joined, joined[: self.start + self.hop]

    def attend(self, query, key, value):
        key, value = (part[max(self.start - self.left, 0) :] for part in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
        return torch.einsum("hqk,khd->qhd", scores.softmax(dim=-1), value)

    def attend_relative(self, query, key, value, terms):
        seen, rows = torch.arange(max(self.start - self.left, 0), len(key)), []
        for frame, q in enumerate(query, self.start):
            scores = (q + terms.content_bias) * key[seen] + (q + terms.position_bias) * terms.keys(
                frame - seen
            )
            weights = (scores.sum(dim=-1) / q.shape[-1] ** 0.5).softmax(dim=0)
            rows.append((weights[..., None] * value[seen]).sum(dim=0))
        return torch.stack(rows)

    def convolve(self, x, weight, past_taps, regular):
        padded = functional.pad(x, (0, 0, past_taps, weight.shape[1]))
        frames = range(self.start, len(x))
        return torch.stack([(padded[t : t + weight.shape[1]] * weight.T).sum(0) for t in frames])


@every_variant
@settings(max_examples=8)
@given(
    st.integers(2, 12),
    st.sampled_from([0.25, 0.5, 0.75, 0.99]),
    st.integers(0, 14),
    st.integers(3000, 20_000),
)
@torch.no_grad()
def test_overlap_equals_a_slow_window_by_window_reference(variant, chunk, overlap, left, size):
    network, waveform = small_network(**variant), noise(size)
    hop, frame_ms = max(chunk - int(chunk * overlap), 1), network.grid.frame_ms
    x = network.subsampling(
        network.features(torch.from_numpy(network.grid.mirrored(waveform)))[None]
    )[0]
    expected, caches = [], None
    for start in range(0, len(x), hop):
        window = x[start : start + chunk]
        output, caches = network.encoder(window, SlowWindow(start, len(window), hop, left), caches)
        expected.append(output[:hop])
    windowing = Windowing.of(network.grid, chunk * frame_ms, left * frame_ms, overlap)
    assert_close(
        feed(network, waveform, [size // 3], windowing), torch.cat(expected), atol=1e-4, rtol=0
    )


@every_variant
def test_streams_in_one_batch_equal_separate_ones(variant):
    network, windowing = small_network(**variant), Windowing(6, 3, 5)
    waveforms = [noise(size) for size in (9001, 0, 20_000, 1000, 4000)]
    for waveform, batched in zip(
        waveforms, encode_streamed(network, waveforms, windowing), strict=True
    ):
        assert_close(batched, feed(network, waveform, [], windowing), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("chunk_ms", "left_ms"), [(320, 0), (640, 320), (640, 1280), (1000, 960)])
def test_trained_weights_give_the_masked_passs_text_and_lm_score(trained, chunk_ms, left_ms):
    recognizer = asr.load(trained / "model")
    network, chunking = recognizer.network, Chunking(chunk_ms // 40, left_ms // 40, True)
    rows = list(read_manifest(trained / "data/test.jsonl"))[:4]
    waveforms = [read_utterance(row, 16_000)[:-3000] for row in rows]  # ending within the last word
    streamed = encode_streamed(network, waveforms, recognizer.windowing(chunk_ms, left_ms, 0))
    masked = encode_packed(network, waveforms, chunking)
    for waveform, *outputs in zip(waveforms, streamed, masked, strict=True):
        assert_close(*outputs, atol=1e-4, rtol=0)
        first, second = (recognizer.search.decode(recognizer.log_probs(x))[0] for x in outputs)
        assert first.lm == pytest.approx(second.lm) and first.lm < 0
        stream = recognizer.stream(chunk_ms, left_ms)
        for piece in np.array_split(waveform, 7):
            stream.feed(piece)
        assert stream.finish().text == second.text != ""
