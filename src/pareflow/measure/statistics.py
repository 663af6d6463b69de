"""95% intervals for speed-ups and for shares of photographs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def speedup(baseline: ArrayLike, candidate: ArrayLike) -> Estimate:
    """The ratio of median times, given rounds × calls of each, timed in the same rounds.

    Calls within a round share the machine's mood, so the bootstrap resamples whole rounds, and
    the same ones for both.
    """
    before, after = np.asarray(baseline), np.asarray(candidate)

    def ratio(rounds: NDArray[Any]) -> float:
        return float(np.median(before[rounds]) / np.median(after[rounds]))

    rounds = np.arange(len(before))
    resampled = stats.bootstrap(
        (rounds,),
        ratio,
        n_resamples=1000,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    low, high = resampled.confidence_interval
    return Estimate(ratio(rounds), float(low), float(high))


def ratio_of_means(baseline: Sequence[float], candidate: Sequence[float]) -> Estimate:
    """From a few repeats of each, by Welch's interval on their logarithms. One repeat gives NaN."""
    ratio = float(np.mean(baseline) / np.mean(candidate))
    if min(len(baseline), len(candidate)) < 2:
        return Estimate(ratio, math.nan, math.nan)
    test = stats.ttest_ind(np.log(baseline), np.log(candidate), equal_var=False)
    low, high = test.confidence_interval(CONFIDENCE)
    factor = math.exp((high - low) / 2)
    return Estimate(ratio, ratio / factor, ratio * factor)


def median_of(samples: ArrayLike) -> Estimate:
    """Of rounds × calls."""
    return speedup(samples, np.ones_like(samples))


def percentage(hits: NDArray[np.bool_]) -> Estimate:
    return share_of(int(hits.sum()), len(hits))


def share_of(hits: float, count: float, confidence: float = CONFIDENCE) -> Estimate:
    """In percent, with Wilson's interval."""
    test = stats.binomtest(round(hits), round(count))
    low, high = test.proportion_ci(confidence, "wilson")
    return Estimate(100 * hits / count, 100 * float(low), 100 * float(high))


def paired_change(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> Estimate:
    """The change in points between two scorings of the same photographs."""
    return change_of(int((after & ~before).sum()), int((before & ~after).sum()), len(before))


def change_of(gained: float, lost: float, count: float, confidence: float = CONFIDENCE) -> Estimate:
    """Tango's score interval: it uses the pairing, and stays honest when few photographs differ."""
    change, z = (gained - lost) / count, float(stats.norm.ppf((1 + confidence) / 2))

    def excess(true_change: float) -> float:
        # The likeliest chance of losing a photograph, were this the true change.
        linear = (2 * count - gained + lost) * true_change - gained - lost
        constant = lost * true_change * (1 - true_change)
        losing = (math.sqrt(max(linear**2 + 8 * count * constant, 0)) - linear) / (4 * count)
        variance = max(2 * losing + true_change * (1 - true_change), 0) / count
        return abs(change - true_change) - z * math.sqrt(variance)

    def bound(limit: int) -> float:
        # Just off the estimate, where the variance can be zero.
        return limit if change == limit else optimize.brentq(excess, change + limit * 1e-9, limit)

    return Estimate(100 * change, 100 * bound(-1), 100 * bound(1))
