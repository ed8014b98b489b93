"""Long files, long streams and silence."""

import cProfile
import gc
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile

from tests.recognize.speech import RATE, joined, recognizer_of, utterances, wer

both_modes = pytest.mark.parametrize("chunk_ms", [None, 1280])


@both_modes
def test_a_20_minute_file_takes_bounded_memory_and_loses_no_words(trained, tmp_path, chunk_ms):
    recognizer, (waveforms, said) = recognizer_of(trained), utterances(trained)
    alone = wer(said, [one.text for one in recognizer.transcribe_many(waveforms, chunk_ms)])
    passage = joined(waveforms)
    repeats = 20 * 60 * RATE // len(passage) + 1
    soundfile.write(tmp_path / "long.wav", np.tile(passage, repeats), RATE)
    tracemalloc.start()
    transcript = recognizer.transcribe(tmp_path / "long.wav", chunk_ms)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < passage.nbytes * repeats / 3
    assert len(transcript.segments) == len(said) * repeats
    assert wer(said * repeats, [transcript.text]) <= alone + 3


@both_modes
def test_utterances_without_pauses_between_them_lose_few_words(trained, chunk_ms):
    recognizer, (waveforms, said) = recognizer_of(trained), utterances(trained)
    alone = wer(said, [one.text for one in recognizer.transcribe_many(waveforms, chunk_ms)])
    assert wer(said, [recognizer.transcribe(joined(waveforms, 0), chunk_ms).text]) <= alone + 5


@both_modes
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_five_seconds_of_leading_silence_move_every_word_by_five_seconds(trained, chunk_ms, noise):
    recognizer, waveform = recognizer_of(trained), utterances(trained)[0][0]
    silence = np.random.default_rng(0).normal(0, noise, 5 * RATE).astype("f4")
    early = recognizer.transcribe(waveform, chunk_ms)
    late = recognizer.transcribe(np.concatenate([silence, waveform]), chunk_ms)
    assert late.text == early.text != ""
    for before, after in zip(early.words, late.words, strict=True):
        assert after.start - before.start == pytest.approx(5, abs=0.13)
        assert after.start < after.end and 0 < after.confidence <= 1


def test_silence_has_no_words(trained):
    assert recognizer_of(trained).transcribe(np.zeros(60 * RATE)).words == ()


def test_an_hours_stream_keeps_its_work_memory_and_text(trained):
    passage = joined(utterances(trained)[0][:16])
    chunks = np.split(np.pad(passage, (0, -len(passage) % 20_480)), len(passage) // 20_480 + 1)
    stream = recognizer_of(trained).stream(1280, endpoint_ms=500)

    def play():
        events = [event for chunk in chunks if stream.feed(chunk) for event in stream.take_events()]
        return [segment.text for kind, segment in events if kind == "final"]

    def measure():
        with cProfile.Profile() as profile:
            texts = play()
        calls = sum(entry.callcount for entry in profile.getstats())
        del profile
        gc.collect()
        return texts, calls, sys.getallocatedblocks()

    play()
    texts, calls, blocks = measure()
    for _ in range(3600 * RATE // len(passage)):
        play()
    last_texts, last_calls, last_blocks = measure()
    assert last_texts == texts and len(texts) == 16
    assert last_calls < 1.02 * calls
    assert last_blocks < blocks + 1000
