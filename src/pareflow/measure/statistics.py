"""95% intervals for speed-ups and for shares of photographs."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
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
    before, after = _median_by_rounds(baseline), _median_by_rounds(candidate)

    def ratio(rounds: NDArray[Any]) -> float:
        return before(rounds) / after(rounds)

    rounds = np.arange(np.shape(baseline)[0])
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


def _median_by_rounds(samples: ArrayLike) -> Callable[[NDArray[Any]], float]:
    """The median of any draw of rounds. Sorted once, as a quick engine has 10,000 calls in each."""
    values = np.asarray(samples)
    rounds, order = len(values), np.argsort(values, axis=None)
    # Of each round, how many calls are no slower than each call.
    ranks = np.eye(rounds, dtype=np.int32)[order // values[0].size].cumsum(axis=0)

    def median(drawn: NDArray[Any]) -> float:
        rank = np.bincount(drawn, minlength=rounds).dot
        middles = (bisect(ranks, n, key=rank) for n in ((values.size - 1) // 2, values.size // 2))
        return float(sum(values.flat[order[middle]] for middle in middles) / 2)

    return median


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
