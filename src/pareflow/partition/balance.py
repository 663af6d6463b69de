"""Choosing cuts that give even parts and small boundaries."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

_SLACK = 1.1  # how much heavier the heaviest part may be than it need be, for smaller boundaries


def balanced_ends(costs: Sequence[float], crossing: Sequence[float], count: int) -> list[int]:
    """The steps after which to cut. `crossing` is the price of a cut after each but the last."""
    before = [0, *accumulate(costs if any(costs) else [1] * len(costs))]
    heaviest = _SLACK * _least_heaviest(before, count)
    # A floor as well where there can be one, or a cheap cut might leave a part with no work.
    floors = before[-1] / count / 2, math.ulp(before[-1]), 0
    return next(filter(None, (_cheapest(before, crossing, count, f, heaviest) for f in floors)))


def _least_heaviest(before: list[float], count: int) -> float:
    def fits(limit: float) -> bool:
        end = 0
        for _ in range(count):
            end = bisect_right(before, before[end] + limit) - 1
        return end == len(before) - 1

    resolution = 10**6
    steps = bisect_left(range(resolution), True, key=lambda n: fits(before[-1] * n / resolution))
    return before[-1] * steps / resolution


def _cheapest(
    before: list[float], crossing: Sequence[float], count: int, lightest: float, heaviest: float
) -> list[int] | None:
    """By dynamic programming over where each part ends, with a sliding minimum for its start."""
    prices, starts = [0] + [math.inf] * (len(before) - 1), []
    for _ in range(count):
        window: deque[int] = deque()
        following, chosen, start = [math.inf] * len(before), [0] * len(before), 0
        for end in range(1, len(before)):
            while start < end and before[end] - before[start] >= lightest:
                while window and prices[window[-1]] >= prices[start]:
                    window.pop()
                window.append(start)
                start += 1
            while window and before[end] - before[window[0]] > heaviest:
                window.popleft()
            if window:
                chosen[end] = window[0]
                following[end] = prices[window[0]] + (
                    crossing[end - 1] if end <= len(crossing) else 0
                )
        prices = following
        starts.append(chosen)
    if prices[-1] == math.inf:
        return None
    ends = [len(before) - 1]
    for chosen in reversed(starts[1:]):
        ends.append(chosen[ends[-1]])
    return [end - 1 for end in reversed(ends[1:])]
