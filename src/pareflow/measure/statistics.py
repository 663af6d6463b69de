"""95% intervals for speed-ups, and the models that no other beats."""

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from pareflow.arrays import Array
from pareflow.tasks.intervals import CONFIDENCE, Estimate

T = TypeVar("T")


def speedup(baseline: ArrayLike, candidate: ArrayLike) -> Estimate:
    """The ratio of median times, given rounds × calls of each, timed in the same rounds.

    Calls within a round share the machine's mood, so the bootstrap resamples whole rounds, and
    the same ones for both.
    """
    before, after = _median_by_rounds(baseline), _median_by_rounds(candidate)

    def ratio(rounds: Array) -> float:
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


def _median_by_rounds(samples: ArrayLike) -> Callable[[Array], float]:
    """The median of any draw of rounds. Sorted once, as a quick engine has 10,000 calls in each."""
    values = np.asarray(samples)
    rounds, order = len(values), np.argsort(values, axis=None)
    # Of each round, how many calls are no slower than each call.
    ranks = np.eye(rounds, dtype=np.int32)[order // values[0].size].cumsum(axis=0)

    def median(drawn: Array) -> float:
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


def pareto_front(items: Iterable[T], costs: Callable[[T], tuple[float, float]]) -> list[T]:
    """Those that no other matches in both costs, by the first cost."""
    front: list[T] = []
    for item in sorted(items, key=costs):
        if not front or costs(item)[1] < costs(front[-1])[1]:
            front.append(item)
    return front
