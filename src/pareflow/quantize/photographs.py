"""Photographs as a model's inputs, each read only when its turn comes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pareflow.graph.feed import Array
from pareflow.images.crops import Crops
from pareflow.images.holdout import Holdout
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import normalise


@dataclass(frozen=True)
class Inputs:
    read: Callable[[int], Array]
    numbers: Sequence[int]
    preprocessing: Preprocessing | None

    @classmethod
    def of(cls, crops: Crops) -> Self:
        def read(index: int) -> Array:
            return normalise(crops.pixels(index), crops.preprocessing)

        return cls(read, range(len(crops)), crops.preprocessing)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Array]:
        return map(self.read, self.numbers)

    def at_most(self, count: int) -> Self:
        """The first ones, which a draw and a hold-out split both keep even over the classes."""
        return replace(self, numbers=self.numbers[:count])

    def divided(self, holdout: Holdout) -> tuple[Self, Self]:
        """Those to fit to, and those that the accuracy guard has to itself."""
        return replace(self, numbers=holdout.fit), replace(self, numbers=holdout.check)


def divide(crops: Crops) -> tuple[Inputs, Inputs]:
    return Inputs.of(crops).divided(crops.holdout)
