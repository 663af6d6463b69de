"""Which model to ship: the fastest that is shown to be within the limit, and how sure that is."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pareflow.report.config import ReportConfig
from pareflow.report.rows import Row
from pareflow.tasks.intervals import CONFIDENCE, Estimate

_MOST_PHOTOGRAPHS = 1_000_000


@dataclass(frozen=True)
class Contender:
    row: Row
    lead: Estimate  # over the original, on whichever device. It decides, and is never shown
    by_top1: bool  # or by agreement
    floor: float  # of its quality
    confidence: float  # stricter than 95%, so that all contenders' intervals hold together

    @cached_property
    def quality(self) -> Estimate:
        """The change in top-1, or agreement."""
        return self._quality(scale=1)

    @cached_property
    def photographs_needed(self) -> int | None:
        """To qualify, if its rates held. None if no number would do."""
        count = self.row.quality.tally.scored
        scales = np.geomspace(1, max(_MOST_PHOTOGRAPHS / count, 1), 500).tolist()
        enough = bisect_left(scales, True, key=lambda scale: self._quality(scale).low >= self.floor)
        return int(float(f"{1.05 * count * scales[enough]:.2g}")) if scales[enough:] else None

    @property
    def qualifies(self) -> bool:
        return self.row.quality.always_answers and self.quality.low >= self.floor

    @property
    def undecided(self) -> bool:
        return (
            self.row.quality.always_answers and self.quality.low < self.floor <= self.quality.high
        )

    @property
    def is_faster(self) -> bool:
        return self.lead.low > 1

    def _quality(self, scale: float) -> Estimate:
        return self.row.quality.projected(scale, self.confidence, labelled=self.by_top1)


@dataclass(frozen=True)
class Decision:
    limits: ReportConfig
    original: Row  # in whichever runtime is faster
    contenders: list[Contender]  # those with a lower median than that, fastest first
    compared: int
    by_top1: bool  # false without labels, and where the original gets hardly any of them right

    @property
    def winner(self) -> Contender | None:
        return next((each for each in self.contenders if each.qualifies and each.is_faster), None)

    @property
    def row(self) -> Row:
        """What to ship."""
        return self.winner.row if self.winner else self.original

    @property
    def passed_over(self) -> list[Contender]:
        """Those that are faster than what is shipped."""
        return [each for each in self.contenders if _median(each.row) < _median(self.row)]

    @property
    def close_second(self) -> Contender | None:
        """One that also qualifies, and that the timings cannot tell from the winner."""
        for other in self.contenders:
            if self.winner and other is not self.winner and other.qualifies:
                return other if self.row.speedup_over(other.row).low <= 1 else None
        return None


def decide(rows: Sequence[Row], original: Row, chance: float, limits: ReportConfig) -> Decision:
    """Among rows of one batch size. On a GPU, the time includes the transfers."""
    faster = sorted((row for row in rows if _median(row) < _median(original)), key=_median)
    # Bonferroni. The choice by time has not seen the photographs, and one model is one test.
    compared = len({(row.timing.label, row.quality.tally) for row in faster})
    confidence = 1 - (1 - CONFIDENCE) / max(compared, 1)
    # Against an original at chance, a ruined model would lose nothing.
    by_top1 = bool(
        original.quality.score and original.accuracy.value > chance + (100 - chance) / 10
    )
    floor = -limits.max_accuracy_loss if by_top1 else limits.min_agreement
    contenders = [
        Contender(row, row.speedup_over(original), by_top1, floor, confidence) for row in faster
    ]
    return Decision(limits, original, contenders, compared, by_top1)


def _median(row: Row) -> float:
    return row.timing.whole_median
