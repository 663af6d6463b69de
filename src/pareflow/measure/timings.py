"""The raw samples of a timing, with their host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pareflow.formats import Stored
from pareflow.measure.host import Host
from pareflow.measure.statistics import speedup
from pareflow.tasks.intervals import Estimate

STABLE_WITHIN = 0.1  # of the median
_MOST_PREEMPTED = 0.25  # of the samples, which leaves the median among the others


class Speedup(NamedTuple):
    value: float
    low: float
    high: float
    stable: bool  # whether both timings were, and it is known to a tenth itself

    def __str__(self) -> str:
        value, low, high = self.estimate.rounded(2)
        return f"{value:.2f}× ({low:.2f} to {high:.2f}{'' if self.stable else ', unstable'})"

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)


@dataclass(frozen=True)
class Timing:
    name: str
    runtime: str
    precision: str
    device: str
    threads: int
    batch: int
    samples_ms: list[list[float]]  # rounds × calls
    with_transfers_ms: list[list[float]] | None = None  # on a GPU: from array to array
    preempted: float = 0  # the share of the samples during which other work took a core
    drift: list[float] | None = None  # how slow the other cases on its device were, in each round

    @property
    def label(self) -> str:
        """Tells a variant's precisions apart. No variant's name holds a colon."""
        return self.name if self.precision == "fp32" else f"{self.name}:{self.precision}"

    @property
    def title(self) -> str:
        return f"{self.name} in {self.precision} on {self.runtime}"

    @property
    def processor(self) -> str:
        return "GPU" if self.device == "cuda" else "CPU"

    @property
    def whole_ms(self) -> list[list[float]]:
        """From an array in memory to the answer, which is how a GPU compares with a CPU."""
        return self.with_transfers_ms or self.samples_ms

    @property
    def whole_median(self) -> float:
        return float(np.median(self.whole_ms))

    @property
    def key(self) -> tuple[str, str, str]:
        return self.name, self.runtime, self.precision

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.samples_ms, rank))

    @property
    def throughput(self) -> float:
        """Photographs a second, over all the time spent, slow calls included."""
        return 1000 * self.batch / float(np.mean(self.samples_ms))

    @cached_property
    def stable(self) -> bool:
        """Whether it had its cores, and the 95% interval of its median lies within a tenth of it.

        For 20 rounds, the quartiles of their medians are that interval. A drift that all cases
        share changes no speed-up, and is not held against it, unless it lacked a core.
        """
        drift = self.drift if self.drift and not self.preempted else 1
        views = (np.divide(self.samples_ms, np.c_[each]) for each in (1, drift))
        is_precise = any(
            _is_near(np.median(each), np.percentile(np.median(each, axis=1), [25, 75]))
            for each in views
        )
        return is_precise and self.preempted <= _MOST_PREEMPTED

    def speedup_over(self, other: "Timing", *, whole: bool = False) -> Speedup:
        """`whole` counts a GPU's transfers, as a comparison across runtimes and devices must."""
        before, after = (each.whole_ms if whole else each.samples_ms for each in (other, self))
        value, *ends = estimate = speedup(before, after)
        return Speedup(*estimate, stable=self.stable and other.stable and _is_near(value, ends))


def with_drift(timings: Sequence[Timing]) -> list[Timing]:
    """Those of one interleaved run, each told how the others fared."""
    slowness = [np.median(each.samples_ms, axis=1) / each.percentile(50) for each in timings]

    def drift(own: Timing) -> list[float] | None:
        pairs = zip(timings, slowness, strict=True)
        others = [rounds for each, rounds in pairs if each is not own and each.device == own.device]
        return np.median(others, axis=0).round(4).tolist() if others else None

    return [replace(each, drift=drift(each)) for each in timings]


def _is_near(value: ArrayLike, ends: ArrayLike) -> bool:
    return bool(np.abs(np.divide(ends, value) - 1).max() <= STABLE_WITHIN)


@dataclass(frozen=True)
class Timings(Stored, format="timings", file="timings.json"):
    """Timings from one interleaved run. Only these can be compared with each other."""

    host: Host
    baseline: str  # the name that speed-ups are relative to
    stopwatch_overhead_ms: float
    timings: list[Timing]

    INDENT = None

    def originals(self, batch: int) -> list[Timing]:
        """The baseline in its own precision, in each runtime that timed it."""
        named = [t for t in self.timings if (t.name, t.batch) == (self.baseline, batch)]
        return [timing for timing in named if timing.precision == named[0].precision]

    def baseline_of(self, timing: Timing) -> Timing | None:
        """The original on the same device, and in the same runtime if it ran there."""
        alike = [t for t in self.originals(timing.batch) if t.device == timing.device]
        return min(alike, key=lambda t: t.runtime != timing.runtime, default=None)
