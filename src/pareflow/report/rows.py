"""A timing with its predictions: one row per variant, runtime, precision and batch size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pareflow.arrays import Array
from pareflow.measure.predictions import Predicted
from pareflow.measure.statistics import pareto_front
from pareflow.measure.timings import Speedup, Timing, Timings
from pareflow.models.card import Cost, Description
from pareflow.tasks import TASKS
from pareflow.tasks.intervals import Estimate
from pareflow.tasks.quality import Quality


@dataclass(frozen=True, eq=False)
class Row:
    model: Predicted
    timing: Timing
    baseline: Timing | None  # of its speed-up; None where the original did not run on its device
    predictions: Array
    quality: Quality
    cost: Cost
    size_bytes: int

    @cached_property
    def speedup(self) -> Speedup | None:
        return self.timing.speedup_over(self.baseline) if self.baseline else None

    @property
    def accuracy(self) -> Estimate:
        return self.quality.accuracy

    @property
    def risk(self) -> float:
        return self.model.risk

    @property
    def names(self) -> list[str]:
        """`light`, `light:int8` and `light:int8:openvino`."""
        variant, runtime, precision = self.timing.key
        return [variant, f"{variant}:{precision}", f"{variant}:{precision}:{runtime}"]

    def speedup_over(self, other: "Row") -> Speedup:
        """Across runtimes and devices, and so with a GPU's transfers."""
        return self.timing.speedup_over(other.timing, whole=True)


def rows_of(
    timings: Timings,
    models: Iterable[Predicted],
    described: Mapping[str, Description],
    original: Array,
    labels: Sequence[int] | None,
) -> list[Row]:
    """`described` is by variant, and `original` has the predictions that all are compared with."""
    scored, rows = {model.key: model for model in models}, []
    for timing in timings.timings:
        model, description = scored[timing.key], described[timing.name]
        predictions, baseline = np.array(model.ranking), timings.baseline_of(timing)
        quality = TASKS[description.card.task].quality(predictions, original, labels)
        rows.append(
            Row(model, timing, baseline, predictions, quality, description.cost, model.size_bytes)
        )
    return rows


def frontier_of(rows: Sequence[Row]) -> list[Row]:
    """Those that no other beats in both time and accuracy, fastest first."""
    return pareto_front(rows, lambda row: (row.timing.whole_median, -row.accuracy.value))
