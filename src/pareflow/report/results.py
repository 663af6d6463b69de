"""All that a report is written from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pareflow.arrays import Array
from pareflow.images.crops import Crops
from pareflow.measure.timings import Timing, Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import Artifact
from pareflow.models.card import Card
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.config import ReportConfig
from pareflow.report.decision import Decision, decide
from pareflow.report.partitions import Split
from pareflow.report.rows import Row
from pareflow.tasks import TASKS
from pareflow.tasks.intervals import Estimate


@dataclass(frozen=True)
class Results:
    card: Card
    calibration: Crops
    evaluation: Crops
    timings: Timings
    original: Array  # its predictions
    rows: list[Row]
    limits: ReportConfig = field(default_factory=ReportConfig)
    records: Mapping[str, PruningRecord] = field(default_factory=dict)  # by variant
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
    training: TrainingResults | None = None
    plans: Mapping[str, Mapping[str, Split]] = field(default_factory=dict)  # then by variant
    absences: Sequence[Artifact] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # why, for steps that give no row
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by section

    @property
    def unreadable(self) -> list[str]:
        """The photographs of either set that were left out as such."""
        sets = self.evaluation, self.calibration
        return sorted({f"{crops.source}/{name}" for crops in sets for name in crops.unreadable})

    @property
    def by_batch(self) -> dict[int, list[Row]]:
        sizes = dict.fromkeys(row.timing.batch for row in self.rows)
        return {size: [row for row in self.rows if row.timing.batch == size] for size in sizes}

    @property
    def headline(self) -> list[Row]:
        """Those at the first batch size, which the decision is for."""
        return next(iter(self.by_batch.values()))

    @cached_property
    def decision(self) -> Decision:
        original = self._row_of(self.timings.fastest_original(self.headline[0].timing.batch))
        assert original
        chance = TASKS[self.card.task].chance(self.card.outputs)
        return decide(self.headline, original, chance, self.limits)

    def original_beside(self, row: Row) -> Row | None:
        """On its device. The one at the first batch size serves for all, so that they compare."""
        original = self.timings.fastest_original(self.headline[0].timing.batch, row.timing.device)
        return self._row_of(original, row.timing.batch)

    def gain(self, row: Row) -> Estimate | None:
        """Its speed-up over that, across runtimes. A GPU's lead over the CPU is no part of it."""
        original = self.original_beside(row)
        return row.speedup_over(original) if original else None

    def _row_of(self, timing: Timing | None, batch: int | None = None) -> Row | None:
        alike = self.by_batch[batch] if batch else self.headline
        return next((row for row in alike if timing and row.timing.key == timing.key), None)
