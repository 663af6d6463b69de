"""How good a model's answers are, beside the original's on the same photographs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.tasks.intervals import Estimate, change_of, paired_change, percentage, share_of

Hits = NDArray[np.bool_]  # by photograph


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

    def projected(self, scale: float, confidence: float, *, labelled: bool) -> Estimate:
        """The change in the metric, or else agreement, on `scale` times as many photographs."""
        count, agreed, gained, lost = (scale * number for number in self.tally)
        if labelled:
            return change_of(gained, lost, count, confidence)
        return share_of(agreed, count, confidence)
