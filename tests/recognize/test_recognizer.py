import pytest

import asr
from asr.errors import UserError
from tests.recognize.speech import recognizer_of, utterances


@pytest.mark.parametrize("chunk_ms", [None, 640])
def test_batched_and_parallel_decoding_equals_serial_decoding(trained, chunk_ms):
    recognizer, waveforms = recognizer_of(trained), utterances(trained)[0]
    windowing = recognizer.windowing(chunk_ms, None, 0)
    serial = [
        recognizer.search.decode(recognizer.log_probs(encoded))[0].text
        for waveform in waveforms
        for encoded in recognizer.encode([waveform], windowing)
    ]
    assert [one.text for one in recognizer.transcribe_many(waveforms, chunk_ms)] == serial


def test_n_best_lists_are_distinct_ranked_and_led_by_the_text(trained):
    recognizer, waveform = asr.load(trained / "model", n_best=3), utterances(trained)[0][0]
    stream = recognizer.stream()
    stream.feed(waveform)
    for transcript in recognizer.transcribe(waveform), stream.finish():
        (segment,) = transcript.segments
        texts, scores = zip(*((one.text, one.score) for one in segment.alternatives), strict=True)
        assert len(set(texts)) == 3 and texts[0] == transcript.text
        assert list(scores) == sorted(scores, reverse=True)
    with pytest.raises(UserError, match="choose 1 to the beam"):
        asr.load(trained / "model", beam=2, n_best=3)


def test_a_hot_phrase_wins_but_half_of_one_earns_nothing_and_none_changes_nothing(trained):
    waveform = utterances(trained)[0][0]

    def ranked(**options):
        recognizer = asr.load(trained / "model", n_best=2, **options)
        return recognizer.transcribe(waveform).segments[0].alternatives

    best, rival = plain = ranked()
    assert ranked(hot_words=[]) == plain
    assert ranked(hot_words=[rival.text.upper()])[0].text == rival.text
    half = ranked(hot_words=[f"{best.text.split()[-1]} curtains"])[0]
    assert (half.text, half.score) == (best.text, pytest.approx(best.score, abs=0.05))
