"""The one split of the calibration photographs: those to fit to, and those to check the fit on."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pareflow.errors import PareflowError

T = TypeVar("T")
_SHARE = 1 / 5
_MOST = 256
_MOST_FOR_COVERAGE = 32  # a small set gives more than its share, so that every class is checked


class Holdout(NamedTuple):
    """The photographs' numbers. Each list takes the classes in turn, so any prefix is even."""

    fit: list[int]
    check: list[int]


def hold_out(classes: Sequence[Hashable], seed: int) -> Holdout:
    """Seeded, and stratified by `classes`, which has an entry for each photograph."""
    if len(classes) < 2:
        raise PareflowError("This needs at least 2 calibration photographs, and is best with 256.")
    sizes = Counter(classes)
    shuffled: list[int] = np.random.default_rng(seed).permutation(len(classes)).tolist()

    def in_turns(numbers: list[int]) -> list[int]:
        return sorted(numbers, key=turns(numbers, classes.__getitem__).__getitem__)

    # Every class gives in proportion, its first photograph at once and its last only at need.
    ranks = {n: (t, sizes[classes[n]]) for n, t in turns(shuffled, classes.__getitem__).items()}
    shares = {n: turn / size if turn + 1 < size else 1 for n, (turn, size) in ranks.items()}
    divisible = sum(size > 1 for size in sizes.values())
    count = max(min(round(_SHARE * len(classes)), _MOST), min(divisible, _MOST_FOR_COVERAGE), 1)
    shuffled.sort(key=shares.__getitem__)
    return Holdout(fit=in_turns(shuffled[count:]), check=in_turns(shuffled[:count]))


def turns(items: Iterable[T], class_of: Callable[[T], Hashable]) -> dict[T, int]:
    """How many of its class come before each."""
    counts: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return {item: next(counts[class_of(item)]) for item in items}
