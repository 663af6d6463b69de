"""Which model to ship: the fastest that is proven, or estimated, to be within the limit."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from pareflow.errors import PareflowError, did_you_mean
from pareflow.measure.statistics import pareto_front
from pareflow.measure.timings import Speedup
from pareflow.report.config import ANSWERS, ReportConfig
from pareflow.report.rows import Row
from pareflow.tasks.intervals import Estimate

_MOST_PHOTOGRAPHS = 1_000_000


@dataclass(frozen=True)
class Contender:
    row: Row
    lead: Speedup  # over the original, on whichever device. It decides, and is never shown
    by_top1: bool  # or by agreement
    floor: float  # of its quality

    @cached_property
    def quality(self) -> Estimate:
        """The change in top-1, or agreement, between one-sided bounds."""
        return self.row.quality.bounded(labelled=self.by_top1)

    @cached_property
    def photographs_needed(self) -> int | None:
        """For its bound to pass, if its rates held. None if no number would do."""

        def passes_at(scale: float) -> bool:
            return self.reaches(self.row.quality.bounded(labelled=self.by_top1, scale=scale).low)

        count = self.row.quality.tally.scored
        scales = np.geomspace(1, max(_MOST_PHOTOGRAPHS / count, 1), 500).tolist()
        enough = bisect_left(scales, True, key=passes_at)
        return int(float(f"{1.05 * count * scales[enough]:.2g}")) if scales[enough:] else None

    def reaches(self, quality: float) -> bool:
        is_enough = quality >= self.floor or math.isclose(quality, self.floor)
        return is_enough and self.row.quality.always_answers

    @property
    def passes(self) -> bool:
        """Its own test. To be proven, all before it in the sequence must pass too."""
        return self.reaches(self.quality.low)

    @property
    def undecided(self) -> bool:
        return self.reaches(self.quality.high) and not self.passes

    @property
    def is_faster(self) -> bool:
        return self.lead.low > 1


@dataclass(frozen=True)
class Decision:
    limits: ReportConfig
    original: Row  # in whichever runtime is faster
    contenders: list[Contender]  # those with a lower median than that, fastest first
    by_top1: bool  # false without labels, and where the original gets hardly any of them right
    named: Contender | None  # by `ship`

    @cached_property
    def sequence(self) -> list[Contender]:
        """The order of testing, from safest to boldest, which the evaluation has no part in.

        Testing stops at the first failure, so the tests need no allowance for their number.
        """
        return pareto_front(self.contenders, lambda each: (each.row.risk, _median(each.row)))

    @cached_property
    def passed(self) -> list[Contender]:
        return list(takewhile(lambda each: each.passes, self.sequence))

    @cached_property
    def answers(self) -> dict[str, Contender | None]:
        """None stands for the original."""
        likely = [each for each in self.contenders if each.reaches(each.quality.value)]
        return {
            name: next((each for each in fastest_first if each.is_faster), None)
            for name, fastest_first in zip(ANSWERS, (self.passed[::-1], likely), strict=True)
        }

    @property
    def winner(self) -> Contender | None:
        return self.named or self.answers.get(self.limits.ship)

    @property
    def row(self) -> Row:
        """What to ship."""
        return self.winner.row if self.winner else self.original

    @property
    def rows(self) -> dict[str, Row]:
        """That, and both answers, by the names of their folders."""
        answers = {name: each.row if each else self.original for name, each in self.answers.items()}
        return {"recommended": self.row, **answers}

    @property
    def unproven(self) -> list[Contender]:
        """Those that are faster than the proven one."""
        return [c for c in self.contenders if _median(c.row) < _median(self.rows["proven"])]

    @property
    def close_second(self) -> Contender | None:
        """The one before the winner in the sequence, if the timings cannot tell the two apart."""
        if self.winner not in self.passed[1:]:
            return None
        safer = self.passed[self.passed.index(self.winner) - 1]
        return safer if self.row.speedup_over(safer.row).low <= 1 else None


def decide(rows: Sequence[Row], original: Row, chance: float, limits: ReportConfig) -> Decision:
    """Among rows of one batch size. On a GPU, the time includes the transfers."""
    # Against an original at chance, a ruined model would lose nothing.
    by_top1 = bool(
        original.quality.score and original.accuracy.value > chance + (100 - chance) / 10
    )
    floor = -limits.max_accuracy_loss if by_top1 else limits.min_agreement

    def contender(row: Row) -> Contender:
        return Contender(row, row.speedup_over(original), by_top1, floor)

    rows = sorted(rows, key=_median)
    contenders = [contender(row) for row in rows if _median(row) < _median(original)]
    named = None if limits.ship in ANSWERS else row_named(limits.ship, rows)
    chosen = contender(named) if named and named is not original else None
    return Decision(limits, original, contenders, by_top1, chosen)


def row_named(name: str, rows: Sequence[Row]) -> Row:
    """The fastest that answers to it."""
    if named := [row for row in rows if name in row.names]:
        return min(named, key=_median)
    known = dict.fromkeys(row.timing.label for row in rows)
    hint = did_you_mean(name, [*ANSWERS, *known])
    raise PareflowError(
        f"There is no model '{name}' to ship.{hint} Choose from: {', '.join([*ANSWERS, *known])}."
    )


def _median(row: Row) -> float:
    return row.timing.whole_median
