"""The raw samples of a timing, with their host."""

from dataclasses import dataclass

import numpy as np

from pareflow.formats import Stored
from pareflow.measure.host import Host

STABLE_SPREAD = 0.1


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

    @property
    def stable(self) -> bool:
        """Whether the middle half of the rounds' medians lies within a tenth of the median."""
        low, high = np.percentile(np.median(self.samples_ms, axis=1), [25, 75])
        return bool(high - low <= STABLE_SPREAD * self.percentile(50))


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
