"""The one split of the calibration photographs: those to fit to, and those to check the fit on."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pareflow.errors import PareflowError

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

    def turns(numbers: Iterable[int]) -> dict[int, int]:
        """How many of its class come before each."""
        seen, before = Counter[Hashable](), {}
        for number in numbers:
            before[number] = seen[classes[number]]
            seen[classes[number]] += 1
        return before

    def in_turns(numbers: list[int]) -> list[int]:
        return sorted(numbers, key=turns(numbers).__getitem__)

    # Every class gives in proportion, its first photograph at once and its last only at need.
    ranks = {n: (turn, sizes[classes[n]]) for n, turn in turns(shuffled).items()}
    shares = {n: turn / size if turn + 1 < size else 1 for n, (turn, size) in ranks.items()}
    divisible = sum(size > 1 for size in sizes.values())
    count = max(min(round(_SHARE * len(classes)), _MOST), min(divisible, _MOST_FOR_COVERAGE), 1)
    shuffled.sort(key=shares.__getitem__)
    return Holdout(fit=in_turns(shuffled[count:]), check=in_turns(shuffled[:count]))
