from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr.scoring.significance import bootstrap_interval, paired_p_value


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=9))
def test_the_p_value_equals_enumerating_every_swap(differences):
    signs = np.array(list(product((-1, 1), repeat=len(differences))))
    expected = np.mean(abs(signs @ differences) >= abs(sum(differences)))
    assert paired_p_value(np.array(differences)) == pytest.approx(expected, abs=1e-11)


def test_many_unit_differences_give_the_sign_test():
    expected = 2 * sum(comb(2000, k) for k in range(901)) / 2**2000
    differences = np.repeat([1, -1, 0], [1100, 900, 50_000])
    assert paired_p_value(differences) == pytest.approx(expected, rel=1e-5)


def test_the_interval_equals_plain_resampling_in_any_order():
    random = np.random.default_rng(1)
    words = random.integers(1, 30, 300)
    errors = random.binomial(words, 0.1)
    picks = random.integers(300, size=(10_000, 300))
    expected = np.percentile(100 * errors[picks].sum(1) / words[picks].sum(1), [2.5, 97.5])
    interval = bootstrap_interval(errors, words)
    assert interval == pytest.approx(expected, abs=0.05)
    assert interval == bootstrap_interval(errors[::-1], words[::-1])
