"""95% intervals for shares of photographs."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # each part of it loads when it is first used
from numpy.typing import NDArray

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def percentage(hits: NDArray[np.bool_]) -> Estimate:
    return share_of(int(hits.sum()), len(hits))


def share_of(hits: float, count: float, confidence: float = CONFIDENCE) -> Estimate:
    """In percent, with Wilson's interval."""
    test = scipy.stats.binomtest(round(hits), round(count))
    low, high = test.proportion_ci(confidence, "wilson")
    return Estimate(100 * hits / count, 100 * float(low), 100 * float(high))


def paired_change(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> Estimate:
    """The change in points between two scorings of the same photographs."""
    return change_of(int((after & ~before).sum()), int((before & ~after).sum()), len(before))


def change_of(gained: float, lost: float, count: float, confidence: float = CONFIDENCE) -> Estimate:
    """Tango's score interval: it uses the pairing, and stays honest when few photographs differ."""
    change, z = (gained - lost) / count, float(scipy.stats.norm.ppf((1 + confidence) / 2))

    def excess(true_change: float) -> float:
        # The likeliest chance of losing a photograph, were this the true change.
        linear = (2 * count - gained + lost) * true_change - gained - lost
        constant = lost * true_change * (1 - true_change)
        losing = (math.sqrt(max(linear**2 + 8 * count * constant, 0)) - linear) / (4 * count)
        variance = max(2 * losing + true_change * (1 - true_change), 0) / count
        return abs(change - true_change) - z * math.sqrt(variance)

    def bound(limit: int) -> float:
        start = change + limit * 1e-9  # just off the estimate, where the variance can be zero
        return limit if change == limit else scipy.optimize.brentq(excess, start, limit)

    return Estimate(100 * change, 100 * bound(-1), 100 * bound(1))
