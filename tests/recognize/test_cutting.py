import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.errors import UserError
from asr.model.config import ModelConfig
from asr.recognize.cutting import Cutter

RATE, GRID = 16_000, ModelConfig().grid


def babble(spans, seconds, noise=1e-4):
    """Syllables of 200 ms, each of which dies away, in the spans (start, end, level)."""
    time = np.arange(round(seconds * RATE)) / RATE
    levels = sum(level * ((start <= time) & (time < end)) for start, end, level in spans)
    syllables = np.sin(2 * np.pi * 600 * time) * np.exp(-20 * (time % 0.2))
    hiss = np.random.default_rng(0).normal(0, noise, len(time))
    return (levels * syllables + hiss).astype("f4")


def spans_of(samples, pause_ms=None, longest_seconds=4, cuts=()):
    cutter = Cutter(GRID, longest_seconds, pause_ms)
    clips = [clip for clip, _ in cutter.cut(np.split(samples, sorted(cuts))) if len(clip.samples)]
    for start, own in clips:
        np.testing.assert_array_equal(own, samples[start : start + len(own)])
    return [(start / RATE, (start + len(own)) / RATE) for start, own in clips]


@pytest.mark.parametrize("noise", [0, 1e-4, 3e-3])
def test_a_long_recording_is_cut_at_its_pauses_with_a_margin(noise):
    samples = babble([(3, 4, 0.3), (4.2, 5, 0.3), (6, 8, 0.3)], 20, noise)
    np.testing.assert_allclose(spans_of(samples, 500), [(2.84, 5.16), (5.84, 8.16)], atol=0.13)


def test_speech_30_db_below_its_neighbours_is_kept():
    samples = babble([(1, 2, 0.9), (2.6, 3.6, 0.03), (4.2, 5, 0.9)], 8)
    assert spans_of(samples)[1] == pytest.approx((2.44, 3.7), abs=0.1)


def test_speech_from_the_very_first_sample_is_kept():
    assert spans_of(babble([(0, 1, 0.3)], 8))[0][0] == 0


def test_steady_noise_and_hum_are_no_speech():
    hum = 0.1 * np.sin(2 * np.pi * 120 * np.arange(120 * RATE) / RATE).astype("f4")
    assert spans_of(babble([], 120, noise=0.05) + hum) == []


def test_speech_without_pauses_is_cut_at_its_quietest_and_none_is_lost():
    spans = spans_of(babble([(0.2, 3, 0.3), (3.2, 5.6, 0.3), (5.8, 30, 0.3)], 30), 500)
    starts, ends = np.array(spans).T
    assert ends[:2] == pytest.approx([3.1, 5.7], abs=0.1)
    assert starts[0] <= 0.2 and ends[-1] == 30 and list(starts[1:]) == list(ends[:-1])
    assert max(ends - starts) <= 4


def test_an_utterance_stays_whole_unless_it_holds_digital_silence_or_endpoints_are_asked_for():
    spans = [(1, 2, 0.3), (3, 4, 0.3)]
    assert spans_of(babble(spans, 4.9)) == [(0, 4.9)]
    assert len(spans_of(babble(spans, 4.9, noise=0))) == 2
    assert len(spans_of(babble(spans, 4.9), pause_ms=500)) == 2
    assert len(spans_of(babble(spans, 4.9), pause_ms=1500)) == 1


@given(st.lists(st.integers(0, 12 * RATE), max_size=20), st.sampled_from([0, 1e-3]))
def test_the_clips_do_not_depend_on_how_samples_arrive(cuts, noise):
    samples = babble([(1, 2, 0.3), (3, 11, 0.1)], 12, noise)
    cuts = [cut + step for cut in cuts for step in (0, 0, 1)]
    for longest in 4, 30:
        assert spans_of(samples, None, longest, cuts) == spans_of(samples, None, longest)


@pytest.mark.parametrize("pause_ms", [0, -1, float("nan"), float("inf")])
def test_an_impossible_endpoint_is_refused(pause_ms):
    with pytest.raises(UserError, match="the endpoint is"):
        Cutter(GRID, 4, pause_ms)
