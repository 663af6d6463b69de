"""Which photographs calibrate, and which are set aside to judge the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import normalise
from pareflow.models.feed import Array

_MOST_SET_ASIDE = 256


@dataclass(frozen=True)
class Inputs:
    """A model's inputs, each read only when its turn comes."""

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
        """Spread over the whole."""
        count = min(count, len(self))
        return replace(self, numbers=[self.numbers[i * len(self) // count] for i in range(count)])

    def divided(self) -> tuple[Self, Self]:
        """Those to fit to, and every fourth, which the accuracy guard has to itself."""
        if len(self) < 2:
            raise PareflowError(
                "int8 needs at least 2 calibration photographs, and is best with 256."
            )
        aside = self.numbers[1::4][:_MOST_SET_ASIDE]
        rest = [number for number in self.numbers if number not in aside]
        return replace(self, numbers=rest), replace(self, numbers=aside)


def divide(crops: Crops) -> tuple[Inputs, Inputs]:
    return Inputs.of(crops).divided()
