"""The text does not depend on the batch, or on how the audio was stored."""

import numpy as np
import pytest
import soundfile
import soxr

import asr
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest
from asr.model.device import choose_device

MODES = [{}, {"chunk_ms": 640}, {"chunk_ms": 640, "left_ms": 320, "overlap": 0.5}]


@pytest.fixture(scope="module")
def recognizer(trained):
    return asr.load(trained / "model")


@pytest.fixture(scope="module")
def waveforms(trained):
    return [read_utterance(row, 16_000) for row in read_manifest(trained / "data/test.jsonl")][:16]


@pytest.mark.parametrize("mode", MODES)
def test_batches_of_any_size_and_order_give_the_same_text(recognizer, waveforms, mode):
    def texts(batch):
        return [transcript.text for transcript in recognizer.transcribe_many(batch, **mode)]

    alone = [recognizer.transcribe(waveform, **mode).text for waveform in waveforms]
    assert all(alone)
    assert texts(waveforms[::-1]) == alone[::-1]
    assert texts([waveforms[3], waveforms[0]]) == [alone[3], alone[0]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("samples", [0, 1, 399, 1000])
def test_a_very_short_clip_gives_an_empty_result(recognizer, waveforms, mode, samples):
    clip = waveforms[0][8000:][:samples]
    assert recognizer.transcribe(clip, **mode).words == ()
    stream = recognizer.stream(**mode)
    assert stream.feed(clip).text == stream.finish().text == ""


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
@pytest.mark.parametrize(("subtype", "channels"), [("PCM_16", 1), ("FLOAT", 2)])
def test_rate_sample_type_and_channels_do_not_change_the_text(
    recognizer, waveforms, tmp_path, rate, subtype, channels
):
    samples = soxr.resample(waveforms[0], 16_000, rate)
    soundfile.write(tmp_path / "a.wav", np.stack([samples] * channels, axis=1), rate, subtype)
    assert (
        recognizer.transcribe(tmp_path / "a.wav").text == recognizer.transcribe(waveforms[0]).text
    )


def test_chunks_that_training_never_drew_warn(trained, waveforms, caplog):
    recognizer = asr.load(trained / "model")
    recognizer.transcribe(waveforms[0], chunk_ms=640, left_ms=0)
    assert not caplog.text
    recognizer.transcribe(waveforms[0], chunk_ms=160)
    assert "trained on chunks of 320 to 1280 ms" in caplog.text


def test_a_gpu_that_cuda_cannot_use_is_not_chosen(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
