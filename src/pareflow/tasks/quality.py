"""How good a model's answers are, beside the original's on the same photographs."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.images.dataset import Dataset
from pareflow.tasks.intervals import (
    Estimate,
    bounded_change,
    bounded_share,
    paired_change,
    percentage,
)

logger = logging.getLogger(__name__)

Hits = NDArray[np.bool_]  # by photograph
_TYPICALLY_CHANGED = 0.03  # by int8, or by mild pruning


class Score(NamedTuple):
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
class Quality:
    """For metrics by which each photograph is right or wrong. The first of them decides."""

    agrees: Hits
    always_answers: bool  # it gives NaN nowhere that the original does not
    hits: Mapping[str, tuple[Hits, Hits] | None]  # the original's and its own, where they are known

    @cached_property
    def scores(self) -> dict[str, Score | None]:
        return {
            name: pair and Score(percentage(pair[1]), paired_change(*pair))
            for name, pair in self.hits.items()
        }

    @property
    def score(self) -> Score | None:
        return next(iter(self.scores.values()))

    @cached_property
    def agreement(self) -> Estimate:
        return percentage(self.agrees)

    @property
    def accuracy(self) -> Estimate:
        """The deciding metric where there are labels, otherwise agreement."""
        return self.score.value if self.score else self.agreement

    @cached_property
    def gains(self) -> NDArray[np.int8]:
        """By photograph: 1 where it is right and the original wrong, and −1 for the reverse."""
        before, after = next(iter(self.hits.values())) or (self.agrees, self.agrees)
        return after.astype(np.int8) - before

    @cached_property
    def tally(self) -> Tally:
        counts = self.agrees, self.gains > 0, self.gains < 0
        return Tally(len(self.agrees), *(int(each.sum()) for each in counts))

    def bounded(self, *, labelled: bool, scale: float = 1) -> Estimate:
        """The change in the metric, or else agreement, between one-sided bounds.

        With `scale`, as it would be on that many times as many photographs.
        """
        count, agreed, gained, lost = (scale * number for number in self.tally)
        return bounded_change(gained, lost, count) if labelled else bounded_share(agreed, count)


def tell_what_they_can_prove(evaluation: Dataset) -> None:
    """Before the work, while there is time to find more."""
    changed = _TYPICALLY_CHANGED * (count := len(evaluation))
    if evaluation.labels:
        best, usual = (-bounded_change(n, n, count).rounded(1).low for n in (0, changed / 2))
        claim = f"a loss within {best:.1f} points at best, and within {usual:.1f} for a lossless"
        claim += " model that swaps right and wrong on"
    else:
        best, usual = (bounded_share(count - n, count).rounded(1).low for n in (0, changed))
        claim = f"{best:.1f}% agreement at best, and {usual:.1f}% for a model that differs on"
    kind = "labelled" if evaluation.labels else "unlabelled"
    logger.info(
        "%d %s photographs can prove %s %.0f%% of them",
        count,
        kind,
        claim,
        100 * _TYPICALLY_CHANGED,
    )
