"""Joining timings and predictions into one row per variant, runtime, precision and batch size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.catalogue import Version
from pareflow.measure.latency import Timing, Timings
from pareflow.measure.quality import NO_ANSWER, Ranking, load_predictions
from pareflow.measure.statistics import Estimate, paired_change, percentage, speedup
from pareflow.models.card import Cost


@dataclass(frozen=True)
class Score:
    """A percentage, and its paired change from the original's, in points."""

    value: Estimate
    change: Estimate


class Tally(NamedTuple):
    """Photographs, against the original. Without labels, none is gained or lost."""

    scored: int
    agreed: int
    gained: int
    lost: int


@dataclass(frozen=True, eq=False)
class Row:
    version: Version
    timing: Timing
    baseline: Timing | None  # of its speed-up; None where the original did not run on its device
    ranking: Ranking
    original: Ranking
    labels: list[int] | None
    cost: Cost
    size_bytes: int

    @cached_property
    def speedup(self) -> Estimate | None:
        return speedup(self.baseline.samples_ms, self.timing.samples_ms) if self.baseline else None

    @cached_property
    def top1(self) -> Score | None:
        return self._score(1)

    @cached_property
    def top5(self) -> Score | None:
        """None also with fewer than five classes."""
        return self._score(5)

    @cached_property
    def agreement(self) -> Estimate:
        return percentage(self.agrees)

    @property
    def accuracy(self) -> Estimate:
        """Top-1 where there are labels, otherwise agreement."""
        return self.top1.value if self.top1 else self.agreement

    @property
    def agrees(self) -> NDArray[np.bool_]:
        return np.asarray(
            (self.ranking[:, 0] == self.original[:, 0]) & (self.ranking[:, 0] != NO_ANSWER)
        )

    @property
    def always_answers(self) -> bool:
        """It gives NaN nowhere that the original does not."""
        return not ((self.ranking[:, 0] == NO_ANSWER) & (self.original[:, 0] != NO_ANSWER)).any()

    def speedup_over(self, other: "Row") -> Estimate:
        """Across runtimes and devices, and so with a GPU's transfers."""
        return speedup(other.timing.whole_ms, self.timing.whole_ms)

    @property
    def tally(self) -> Tally:
        before, after = self._hits(self.original, 1), self._hits(self.ranking, 1)
        counts = self.agrees.sum(), (after & ~before).sum(), (before & ~after).sum()
        return Tally(len(self.ranking), *map(int, counts))

    def _score(self, top: int) -> Score | None:
        if self.labels is None or self.ranking.shape[1] < top:
            return None
        before, after = self._hits(self.original, top), self._hits(self.ranking, top)
        return Score(percentage(after), paired_change(before, after))

    def _hits(self, ranking: Ranking, top: int) -> NDArray[np.bool_]:
        if self.labels is None:
            return np.zeros(len(ranking), bool)
        return np.asarray((ranking[:, :top] == np.array(self.labels)[:, np.newaxis]).any(axis=1))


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
        baseline, cost = timings.baseline_of(timing), Cost.of_checkpoint(checkpoints[timing.name])
        rows.append(
            Row(version, timing, baseline, ranking, original, labels, cost, version.size_bytes)
        )
    return rows


def frontier_of(rows: Sequence[Row]) -> list[Row]:
    """Those that no other beats in both time and accuracy, fastest first."""
    frontier: list[Row] = []
    for row in sorted(rows, key=lambda row: row.timing.whole_median):
        if not frontier or row.accuracy.value > frontier[-1].accuracy.value:
            frontier.append(row)
    return frontier
