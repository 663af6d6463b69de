"""Joining timings and predictions into one row per variant, runtime, precision and batch size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pareflow.arrays import Array
from pareflow.measure.predictions import Predicted
from pareflow.measure.statistics import speedup
from pareflow.measure.timings import Timing, Timings
from pareflow.models.artifact import Artifact
from pareflow.models.card import Cost, Description
from pareflow.tasks import TASKS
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


def gather_rows(
    timings: Timings,
    scored: Sequence[Predicted],
    original: Array,
    checkpoints: Mapping[str, Path],
    labels: list[int] | None,
) -> list[Row]:
    """`checkpoints` is by variant."""
    by_key, rows = {model.key: model for model in scored}, []
    for timing in timings.timings:
        model, about = by_key[timing.key], Description.load(checkpoints[timing.name])
        predictions, baseline = np.array(model.ranking), timings.baseline_of(timing)
        quality = TASKS[about.card.task].quality(predictions, original, labels)
        rows.append(
            Row(model, timing, baseline, predictions, quality, about.cost, model.size_bytes)
        )
    return rows


def frontier_of(rows: Sequence[Row]) -> list[Row]:
    """Those that no other beats in both time and accuracy, fastest first."""
    frontier: list[Row] = []
    for row in sorted(rows, key=lambda row: row.timing.whole_median):
        if not frontier or row.accuracy.value > frontier[-1].accuracy.value:
            frontier.append(row)
    return frontier
