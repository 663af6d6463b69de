from bisect import bisect_left

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from pareflow.measure.statistics import _median_by_rounds, speedup
from pareflow.tasks.intervals import Estimate, bounded_change, paired_change, percentage


def pairs(both, lost, gained, neither):
    counts = [both, lost, gained, neither]
    return np.repeat([True, True, False, False], counts), np.repeat(
        [True, False, True, False], counts
    )


def test_wilsons_interval():
    assert percentage(np.arange(100) < 50) == pytest.approx((50, 40.38, 59.62), abs=0.01)


def test_with_no_difference_the_interval_is_tangos_closed_form():
    bound = 100 * 1.96**2 / (200 + 1.96**2)
    assert paired_change(*pairs(150, 0, 0, 50)) == pytest.approx((0, -bound, bound), abs=1e-3)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(0, 30)] * 4).filter(any))
def test_the_paired_interval_excludes_zero_exactly_when_mcnemars_test_does(counts):
    _, lost, gained, _ = counts
    value, low, high = paired_change(*pairs(*counts))
    assert -100 <= low <= value <= high <= 100
    assert (low > 0 or high < 0) == ((gained - lost) ** 2 > 1.959964**2 * (gained + lost))


@pytest.mark.parametrize("chances", [(0.7, 0.03, 0.01, 0.26), (0.2, 0.55, 0.05, 0.2)])
def test_the_paired_interval_covers_the_true_change(chances):
    truth = 100 * (chances[2] - chances[1])
    tables = np.random.default_rng(0).multinomial(300, chances, 1000)
    estimates = [paired_change(*pairs(*table)) for table in tables]
    assert 0.93 < np.mean([e.low <= truth <= e.high for e in estimates]) < 0.98


def test_the_speedup_interval_covers_the_truth_when_noise_comes_in_rounds():
    random = np.random.default_rng(0)

    def samples(seconds):
        return seconds * random.lognormal(0, 0.05, (20, 1)) * random.lognormal(0, 0.01, (20, 10))

    estimates = [speedup(samples(3), samples(1)) for _ in range(60)]
    assert np.mean([e.low <= 3 <= e.high for e in estimates]) >= 0.88
    assert np.median([e.high - e.low for e in estimates]) < 0.35


@pytest.mark.parametrize("shape", [(20, 7), (5, 3), (4, 1)])
def test_the_median_of_drawn_rounds_is_that_of_their_calls(shape):
    random = np.random.default_rng(0)
    samples = random.integers(30, size=shape) / 7
    median = _median_by_rounds(samples)
    for drawn in random.integers(len(samples), size=(50, len(samples))):
        assert median(drawn) == np.median(samples[drawn])


@pytest.mark.parametrize("count", [100, 268, 320, 341, 500, 650])
def test_a_one_sided_bound_passes_a_model_at_the_limit_at_most_once_in_twenty(count):
    """Exactly, over every table that can occur."""
    gained = np.arange(count // 10 + 10)
    fewest_to_fail = [
        bisect_left(range(count // 3), True, key=lambda n: bounded_change(g, n, count).low < -1)
        for g in gained
    ]
    for gaining in (0, 0.001, 0.003, 0.01, 0.02, 0.05):
        losing = (gaining + 0.01) / (1 - gaining)
        passes = binom.cdf(np.subtract(fewest_to_fail, 1), count - gained, losing)
        assert binom.pmf(gained, count, gaining) @ passes <= 0.05


def test_an_interval_is_rounded_outwards():
    assert Estimate(-0.04, -1.04, 0.91).rounded(1) == (0, -1.1, 1)
    assert str(Estimate(-0.04, 0.3, 0.1 + 0.2).rounded(1)[:]) == "(0.0, 0.3, 0.3)"
