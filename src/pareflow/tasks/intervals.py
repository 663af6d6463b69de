"""95% intervals and bounds for shares of photographs."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # each part of it loads when it is first used
from numpy.typing import NDArray

CONFIDENCE = 0.95
_ONE_SIDED = 2 * CONFIDENCE - 1  # each end of such an interval is a bound at CONFIDENCE
# Of a photograph. Without it, a bound from a handful of changes would fail more often than it says.
_CONTINUITY = 0.25


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def rounded(self, digits: int) -> "Estimate":
        """The ends go outwards, so that neither can seem to meet a limit that it misses."""
        scale = 10**digits
        low, high = (np.round(end * scale, 6) for end in (self.low, self.high))
        ends = float(np.floor(low)) / scale, float(np.ceil(high)) / scale
        return Estimate(*(each + 0.0 for each in (round(self.value, digits), *ends)))  # no -0.0


def percentage(hits: NDArray[np.bool_]) -> Estimate:
    """With Wilson's interval."""
    return _share(int(hits.sum()), len(hits), CONFIDENCE, "wilson")


def bounded_share(hits: float, count: float) -> Estimate:
    """In percent, between Clopper and Pearson's one-sided bounds."""
    return _share(hits, count, _ONE_SIDED, "exact")


def _share(hits: float, count: float, confidence: float, method: str) -> Estimate:
    low, high = scipy.stats.binomtest(round(hits), round(count)).proportion_ci(confidence, method)
    return Estimate(100 * hits / count, 100 * float(low), 100 * float(high))


def paired_change(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> Estimate:
    """The change in points between two scorings of the same photographs."""
    return change_of(int((after & ~before).sum()), int((before & ~after).sum()), len(before))


def bounded_change(gained: float, lost: float, count: float) -> Estimate:
    """In points, between one-sided bounds."""
    return change_of(gained, lost, count, _ONE_SIDED, _CONTINUITY)


def change_of(
    gained: float, lost: float, count: float, confidence: float = CONFIDENCE, slack: float = 0
) -> Estimate:
    """Tango's score interval: it uses the pairing, and stays honest when few photographs differ."""
    change, z = (gained - lost) / count, float(scipy.stats.norm.ppf((1 + confidence) / 2))

    def excess(true_change: float) -> float:
        # The likeliest chance of losing a photograph, were this the true change.
        linear = (2 * count - gained + lost) * true_change - gained - lost
        constant = lost * true_change * (1 - true_change)
        losing = (math.sqrt(max(linear**2 + 8 * count * constant, 0)) - linear) / (4 * count)
        variance = max(2 * losing + true_change * (1 - true_change), 0) / count
        return abs(change - true_change) - slack / count - z * math.sqrt(variance)

    def bound(limit: int) -> float:
        start = change + limit * 1e-9  # just off the estimate, where the variance can be zero
        reaches_it = change == limit or excess(limit) <= 0
        return limit if reaches_it else scipy.optimize.brentq(excess, start, limit)

    return Estimate(100 * change, 100 * bound(-1), 100 * bound(1))
