"""Fitting the search into its minutes, by how long each kind of work took last time."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from pareflow.interrupts import time_limit
from pareflow.search.record import SearchRecord

Work = Literal["planning", "shrinking", "exporting", "quantizing", "publishing"]

_SLOTS, _LEAST_SLOT = 4.5, 150  # the first answer has half of one. In seconds
_LEAST_TRAINING = 30
_MARGIN = 1.2
_OVERRUN = 0.03  # of the whole, by which work that is under way may end late


class Timekeeper:
    """In seconds. It goes on from where `record` stopped, or else from `spent`.

    If time is `reserved`, that is to publish once more, which takes at least as long as before.
    """

    def __init__(
        self, record: SearchRecord, whole: float, spent: float, reserved: float = 0
    ) -> None:
        self._durations, self._whole, self._reserved = record.durations, whole, reserved
        self._started = time.monotonic() - (record.seconds or spent)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @contextmanager
    def timing(self, work: Work) -> Iterator[None]:
        started = self.elapsed
        yield
        self._durations[work] = self.elapsed - started

    def deadline(self) -> AbstractContextManager[None]:
        return time_limit(self._left + _OVERRUN * self._whole)

    def has_time(self, *, to_shrink: bool, to_train: bool) -> bool:
        """For another variant."""
        needed = self._drafting(to_train) * to_shrink + _LEAST_TRAINING * to_train
        return self._left - self._finishing > needed

    def training_minutes(self, *, is_last: bool) -> float:
        """For the variant in hand, so that the last one ends with the time.

        Where the rest of their making is slow, there are fewer, so that half the time is training.
        """
        rest = self._drafting(surveys=True) + self._finishing + self._takes("publishing")
        slot = max(self._whole / _SLOTS, _LEAST_SLOT, 2 * rest)
        to_share = self._left - self._finishing + rest
        variants = 1 if is_last else max(round(to_share / slot), 1)
        least = min(_LEAST_TRAINING, self._left / 2)
        return max(to_share / variants - rest, least, 1) / 60

    def _drafting(self, surveys: bool) -> float:
        """A variant that is cut from a student needs a survey of its own."""
        return self._takes("planning") * surveys + self._takes("shrinking")

    @property
    def _left(self) -> float:
        publishing = self._takes("publishing")
        again = self._reserved and max(self._reserved, publishing)
        return self._whole - self.elapsed - publishing - again

    @property
    def _finishing(self) -> float:
        return _MARGIN * (self._takes("exporting") + self._takes("quantizing"))

    def _takes(self, work: Work) -> float:
        return self._durations.get(work, 0)
