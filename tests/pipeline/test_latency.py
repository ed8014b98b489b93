import asr
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest
from asr.pipeline.latency import emissions, measure_latency


def test_each_word_is_there_at_its_emission_and_was_not_a_window_earlier(trained):
    recognizer, row = asr.load(trained / "model"), next(read_manifest(trained / "data/test.jsonl"))
    waveform = read_utterance(row, 16_000)
    (emitted,) = emissions(recognizer, [waveform], 640, 1280, 0.5)
    assert [e.word for e in emitted] == recognizer.transcribe(waveform, 640, 1280, 0.5).text.split()
    early = [(i, e) for i, e in enumerate(emitted) if e.seconds < len(waveform) / 16_000]
    assert early
    for place, emission in early:
        samples = round(emission.seconds * 16_000)
        assert samples == (640 + 45 + 320 * emission.chunk) * 16
        stream = recognizer.stream(640, 1280, 0.5)
        assert stream.feed(waveform[: samples - 1]).text.split()[place : place + 1] != [
            emission.word
        ]
        assert stream.feed(waveform[samples - 1 : samples]).text.split()[place] == emission.word


def test_longer_chunks_delay_words_more_and_emit_them_in_earlier_chunks(trained):
    recognizer = asr.load(trained / "model")
    waveforms = [read_utterance(row, 16_000) for row in read_manifest(trained / "data/test.jsonl")][
        :8
    ]
    short, long = (measure_latency(recognizer, waveforms, ms, 1280, 0) for ms in (320, 1280))
    assert 0 < short.word_delay_ms < long.word_delay_ms < 1280
    assert short.emission_chunk > long.emission_chunk
