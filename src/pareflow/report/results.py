"""All that a report is written from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pareflow.arrays import Array
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.measure.inputs import InputTime
from pareflow.measure.timings import Speedup, Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import Artifact
from pareflow.models.card import Card
from pareflow.partition.manifest import Manifest
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.config import ReportConfig
from pareflow.report.decision import Decision, decide
from pareflow.report.rows import Row
from pareflow.search.record import SearchRecord
from pareflow.tasks import TASKS


class Split(NamedTuple):
    folder: Path
    manifest: Manifest
    whole_ms: float
    parts_ms: list[float]


@dataclass(frozen=True)
class Results:
    card: Card
    calibration: Crops
    evaluation: Crops
    timings: Timings
    original: Array  # its predictions
    rows: list[Row]
    limits: ReportConfig = field(default_factory=ReportConfig)
    cards: Mapping[str, Card] = field(default_factory=dict)  # by variant
    records: Mapping[str, PruningRecord] = field(default_factory=dict)
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
    training: TrainingResults | None = None
    plans: Mapping[str, Mapping[str, Split]] = field(default_factory=dict)  # then by variant
    absences: Sequence[Artifact] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # why, for steps that give no row
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by section
    search: SearchRecord | None = None
    input_times: Mapping[Preprocessing, InputTime] = field(default_factory=dict)
    home: Path = Path("reports")  # where the report will lie, as the user calls it
    options: Mapping[str, str] = field(default_factory=dict)  # what a verb has for each parameter

    def preprocessing_of(self, row: Row) -> Preprocessing:
        return self.cards.get(row.timing.name, self.card).preprocessing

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
        original = self._fastest_original()
        assert original
        chance = TASKS[self.card.task].chance(self.card.outputs)
        return decide(self.headline, original, chance, self.limits)

    def original_beside(self, row: Row) -> Row | None:
        """On its device. The one at the first batch size serves for all, so that they compare."""
        original, alike = self._fastest_original(row.timing.device), self.by_batch[row.timing.batch]
        return original and next(each for each in alike if each.model.key == original.model.key)

    def gain(self, row: Row) -> Speedup | None:
        """Its speed-up over that, across runtimes. A GPU's lead over the CPU is no part of it."""
        original = self.original_beside(row)
        return row.speedup_over(original) if original else None

    def _fastest_original(self, device: str | None = None) -> Row | None:
        """As it comes, in ONNX Runtime or PyTorch, unless only another runtime has it there."""
        originals = self.timings.originals(self.headline[0].timing.batch)
        keys = {timing.key for timing in originals if device in (None, timing.device)}
        return min(
            (row for row in self.headline if row.model.key in keys),
            key=lambda row: (not row.model.is_portable, row.timing.whole_median),
            default=None,
        )
