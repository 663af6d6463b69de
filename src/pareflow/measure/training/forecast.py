"""Telling from smaller batches whether a larger one is worth starting."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pareflow.measure.training.trial import FEWEST_STEPS

_REACH = 10  # how many times larger a batch may be than the last one seen
_OVERHEAD = 1.3  # the memory that a process needs, over that of its tensors


class BatchCost(NamedTuple):
    batch: int
    seconds: float
    peak_bytes: int


@dataclass
class Forecast:
    """What one variant's step has cost so far, with one kind of convolution."""

    fixed_bytes: int  # the weights, their gradients and their momentum
    seen: list[BatchCost] = field(default_factory=list)

    def obstacle(self, batch: int, max_seconds: float | None, memory: float) -> str | None:
        if not self.seen:
            return None
        # A line through the smallest and the largest batch. One alone cannot tell how much of
        # its time is fixed, so it is given the benefit of the doubt.
        last = self.seen[-1]
        first = self.seen[0] if len(self.seen) > 1 else BatchCost(0, last.seconds, self.fixed_bytes)
        further = (batch - last.batch) / (last.batch - first.batch)
        seconds = last.seconds + further * max(last.seconds - first.seconds, 0)
        peak = last.peak_bytes + further * max(last.peak_bytes - first.peak_bytes, 0)
        if _OVERHEAD * peak > memory:
            return f"does not fit in {memory / 1e9:.1f} GB, going by batch {last.batch}"
        if max_seconds and FEWEST_STEPS * seconds > max_seconds:
            return f"does not fit in {max_seconds:g} s, going by batch {last.batch}"
        return None


def with_pilots(batch_sizes: list[int]) -> list[int]:
    """Rising from 1, with smaller batches put in wherever a forecast would reach too far."""
    sizes = sorted(batch_sizes, reverse=True)
    ladder = [sizes.pop(0)]
    while sizes or ladder[-1] > 1:
        pilot = -(-ladder[-1] // _REACH)
        ladder.append(sizes.pop(0) if sizes and sizes[0] >= pilot else pilot)
    return ladder[::-1]
