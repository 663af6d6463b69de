"""Joining timings and predictions into one row per variant, runtime, precision and batch size."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.images.crops import Crops
from pareflow.measure.accuracy import NO_ANSWER, Ranking, load_predictions
from pareflow.measure.latency import Timing, Timings
from pareflow.measure.statistics import Estimate, paired_change, percentage, speedup
from pareflow.measure.training.results import TrainingResults
from pareflow.models.card import TENSORS, Card, Cost
from pareflow.prune.record import Record
from pareflow.quantize.record import Quantization
from pareflow.report.partitions import PlanResults
from pareflow.runtimes.catalogue import Int8Files, ModelFiles


@dataclass(frozen=True)
class Score:
    """A percentage, and its paired change from the original's, in points."""

    value: Estimate
    change: Estimate


@dataclass(frozen=True)
class Row:
    timing: Timing
    speedup: Estimate
    top1: Score | None
    top5: Score | None
    agreement: Estimate
    cost: Cost
    file: str
    size_bytes: int

    @property
    def accuracy(self) -> Estimate:
        """Top-1 where there are labels, otherwise agreement."""
        return self.top1.value if self.top1 else self.agreement


@dataclass(frozen=True)
class Results:
    card: Card
    evaluation: Crops
    timings: Timings
    rows: list[Row]
    records: Mapping[str, Record]  # by variant
    quantizations: Mapping[str, Quantization] = field(default_factory=dict)
    training: TrainingResults | None = None
    plans: Mapping[str, PlanResults] = field(default_factory=dict)

    def headline(self) -> list[Row]:
        """A row per variant and precision, in the first runtime and at the first batch size."""
        first = self.rows[0].timing
        return [
            r
            for r in self.rows
            if (r.timing.runtime, r.timing.batch) == (first.runtime, first.batch)
        ]


class Scored(NamedTuple):
    files: ModelFiles | Int8Files
    predictions: Path
    checkpoint: Path  # of the float model


def gather_results(
    models: Mapping[tuple[str, str], Scored],
    reference: Path,
    timings: Timings,
    evaluation: Crops,
    records: Mapping[str, Record],
    quantizations: Mapping[str, Quantization],
    training: TrainingResults | None,
    plans: Mapping[str, PlanResults],
) -> Results:
    """`models` is by variant and precision, and `reference` holds the original's predictions."""
    original = load_predictions(reference)["torch"]
    rows = []
    for timing in timings.timings:
        model = models[timing.name, timing.precision]
        ranking = load_predictions(model.predictions)[timing.runtime]
        file = model.files.file(timing.runtime)
        rows.append(
            Row(
                timing=timing,
                speedup=speedup(timings.baseline_of(timing).samples_ms, timing.samples_ms),
                top1=score(ranking, original, evaluation.labels, top=1),
                top5=score(ranking, original, evaluation.labels, top=5),
                agreement=agreement(ranking, original),
                cost=Cost.of_checkpoint(model.checkpoint),
                file=os.fspath(file),
                size_bytes=(file / TENSORS if file.is_dir() else file).stat().st_size,
            )
        )
    card = Card.of_checkpoint(models[timings.baseline, "fp32"].checkpoint)
    return Results(card, evaluation, timings, rows, records, quantizations, training, plans)


def score(ranking: Ranking, original: Ranking, labels: list[int] | None, top: int) -> Score | None:
    """None without labels, and for top-5 of fewer than five classes."""
    if labels is None or ranking.shape[1] < top:
        return None

    def hits(ranked: Ranking) -> NDArray[np.bool_]:
        return np.asarray((ranked[:, :top] == np.array(labels)[:, np.newaxis]).any(axis=1))

    return Score(percentage(hits(ranking)), paired_change(hits(original), hits(ranking)))


def agreement(ranking: Ranking, original: Ranking) -> Estimate:
    return percentage((ranking[:, 0] == original[:, 0]) & (ranking[:, 0] != NO_ANSWER))
