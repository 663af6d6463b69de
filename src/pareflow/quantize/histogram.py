"""The distribution of a tensor's values, in constant memory, and the range to quantize it over."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from pareflow.quantize.config import Method

Floats = NDArray[np.float64]

_BINS = 2**16
_ENTROPY_BINS, _ENTROPY_LEVELS = 2048, 128


class Range(NamedTuple):
    """It always holds zero."""

    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, low: float, high: float) -> "Range":
        return Range(max(self.low, min(low, 0.0)), min(self.high, max(high, 0.0)))


class Sample(NamedTuple):
    """Of one tensor in one run."""

    extremes: Range  # of all of its values
    bins: NDArray[np.intp]

    @classmethod
    def of(cls, values: NDArray[Any], most: int, random: np.random.Generator) -> "Sample":
        values = values.reshape(-1)
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):  # as an attention mask may be
            return cls.of(values[np.isfinite(values)], most, random)
        step = values.size // most + 1
        while math.gcd(step, values.size) > 1:  # or it would meet only some channels or columns
            step += 1
        picked = values[random.integers(step) :: step].view(np.uint32)
        return cls(Range(low, high), (picked >> 16).astype(np.intp))


class Histogram:
    """A value's bin is the top 16 bits of its float32, so a bin is under 1% of its values wide.

    No range need be known first, and no outlier coarsens the rest.
    """

    def __init__(self) -> None:
        self.extremes = Range(0.0, 0.0)
        self._counts = np.zeros(_BINS, np.uint32)

    def add(self, sample: Sample) -> None:
        (low, high), bins = sample
        self.extremes = Range(min(self.extremes.low, low), max(self.extremes.high, high))
        np.add.at(self._counts, bins, np.uint32(1))

    def range(self, method: Method, percentile: float) -> Range:
        if method == "minmax" or not self._counts.any():
            return self.extremes
        # Bins by rising magnitude, less those of infinity and NaN. The first holds zero.
        edges = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
        positive, negative = self._counts.reshape(2, -1)[:, : len(edges) - 1].astype(np.float64)
        if method == "mse":
            return _least_squares(negative[1:], positive[1:], edges[1:], self.extremes)
        counts = positive + negative
        if method == "entropy":
            limit = _least_divergence(counts[1:], edges[1:], self.extremes.magnitude)
        else:
            limit = edges[1 + np.searchsorted(counts.cumsum(), counts.sum() * percentile / 100)]
        # A tensor that is nearly always zero would be clipped to nothing.
        return self.extremes.within(-limit, limit) if limit > edges[1] else self.extremes


def _least_squares(negative: Floats, positive: Floats, edges: Floats, extremes: Range) -> Range:
    """The ends that minimise the squared errors of clipping and of rounding to 256 levels."""
    shares = np.geomspace(1, 0.01, 128)
    centres = (edges[:-1] + edges[1:]) / 2

    def clipping(counts: Floats, ends: Floats) -> Floats:
        seen = counts > 0
        return np.asarray(np.maximum(centres[seen] - ends[:, None], 0) ** 2 @ counts[seen])

    lows, highs = -extremes.low * shares, extremes.high * shares
    rounding = ((lows[:, None] + highs) / 255) ** 2 / 12 * (negative.sum() + positive.sum())
    error = rounding + clipping(negative, lows)[:, None] + clipping(positive, highs)
    low, high = np.unravel_index(error.argmin(), error.shape)
    return Range(-float(lows[low]), float(highs[high]))


def _least_divergence(counts: Floats, edges: Floats, largest: float) -> float:
    """The magnitude at which 128 levels lose the least information, by KL divergence."""
    even = np.linspace(0, largest, _ENTROPY_BINS + 1)
    bins = np.diff(np.interp(even, edges, np.append(0, counts.cumsum())))

    def divergence(kept: int) -> float:
        actual = np.append(bins[: kept - 1], bins[kept - 1 :].sum())
        level = np.arange(kept) * _ENTROPY_LEVELS // kept
        coarse = (np.bincount(level, bins[:kept]) / np.bincount(level))[level]
        return float(rel_entr(actual, coarse).sum())

    return float(even[min(range(_ENTROPY_BINS, _ENTROPY_LEVELS, -8), key=divergence)])
