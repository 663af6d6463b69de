"""A timing with its predictions: one row per variant, runtime, precision and batch size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pareflow.arrays import Array
from pareflow.measure.statistics import speedup
from pareflow.measure.timings import Timing
from pareflow.models.artifact import Artifact
from pareflow.models.card import Cost
from pareflow.tasks.intervals import Estimate
from pareflow.tasks.quality import Quality


@dataclass(frozen=True, eq=False)
class Row:
    model: Artifact
    timing: Timing
    baseline: Timing | None  # of its speed-up; None where the original did not run on its device
    predictions: Array
    quality: Quality
    cost: Cost
    size_bytes: int

    @cached_property
    def speedup(self) -> Estimate | None:
        return speedup(self.baseline.samples_ms, self.timing.samples_ms) if self.baseline else None

    @property
    def accuracy(self) -> Estimate:
        return self.quality.accuracy

    def speedup_over(self, other: "Row") -> Estimate:
        """Across runtimes and devices, and so with a GPU's transfers."""
        return speedup(other.timing.whole_ms, self.timing.whole_ms)


def frontier_of(rows: Sequence[Row]) -> list[Row]:
    """Those that no other beats in both time and accuracy, fastest first."""
    frontier: list[Row] = []
    for row in sorted(rows, key=lambda row: row.timing.whole_median):
        if not frontier or row.accuracy.value > frontier[-1].accuracy.value:
            frontier.append(row)
    return frontier
