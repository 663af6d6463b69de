"""Joining timings and predictions into one row per variant, runtime, precision and batch size."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pareflow.images.crops import Crops
from pareflow.measure.accuracy import NO_ANSWER, Ranking, load_predictions
from pareflow.measure.latency import Timing, Timings
from pareflow.measure.statistics import Estimate, paired_change, percentage, speedup
from pareflow.measure.training.results import TrainingResults
from pareflow.models.card import Card, Cost
from pareflow.prune.record import Record
from pareflow.quantize.record import Quantization
from pareflow.report.partitions import PlanResults
from pareflow.runtimes.absences import Absence


@dataclass(frozen=True)
class Score:
    """A percentage, and its paired change from the original's, in points."""

    value: Estimate
    change: Estimate


@dataclass(frozen=True)
class Row:
    timing: Timing
    baseline: Timing  # of its speed-up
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
    absences: Sequence[Absence] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # why, for steps that give no row

    @property
    def batch_sizes(self) -> list[int]:
        return list(dict.fromkeys(row.timing.batch for row in self.rows))

    def headline(self) -> list[Row]:
        """A row per variant and precision, in the first runtime and at the first batch size."""
        first = self.rows[0].timing
        return [
            r
            for r in self.rows
            if (r.timing.runtime, r.timing.batch) == (first.runtime, first.batch)
        ]


def gather_rows(
    timings: Timings,
    predictions: Sequence[Path],
    checkpoints: Mapping[str, Path],
    labels: list[int] | None,
) -> list[Row]:
    """The first of `predictions` is the original's. `checkpoints` is by variant."""
    scored = [each for folder in predictions for each in load_predictions(folder).items()]
    by_key, original = {version.key: (version, ranks) for version, ranks in scored}, scored[0][1]
    rows = []
    for timing in timings.timings:
        version, ranking = by_key[timing.key]
        baseline = timings.baseline_of(timing)
        rows.append(
            Row(
                timing=timing,
                baseline=baseline,
                speedup=speedup(baseline.samples_ms, timing.samples_ms),
                top1=score(ranking, original, labels, top=1),
                top5=score(ranking, original, labels, top=5),
                agreement=agreement(ranking, original),
                cost=Cost.of_checkpoint(checkpoints[timing.name]),
                file=os.fspath(version.file),
                size_bytes=version.size_bytes,
            )
        )
    return rows


def score(ranking: Ranking, original: Ranking, labels: list[int] | None, top: int) -> Score | None:
    """None without labels, and for top-5 of fewer than five classes."""
    if labels is None or ranking.shape[1] < top:
        return None

    def hits(ranked: Ranking) -> NDArray[np.bool_]:
        return np.asarray((ranked[:, :top] == np.array(labels)[:, np.newaxis]).any(axis=1))

    return Score(percentage(hits(ranking)), paired_change(hits(original), hits(ranking)))


def agreement(ranking: Ranking, original: Ranking) -> Estimate:
    return percentage((ranking[:, 0] == original[:, 0]) & (ranking[:, 0] != NO_ANSWER))
