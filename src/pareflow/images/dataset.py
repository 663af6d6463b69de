"""Photographs as a model's inputs, each read only when its turn comes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pareflow.arrays import Array
from pareflow.images.holdout import Holdout, hold_out
from pareflow.images.preprocessing import Preprocessing


class Dataset(ABC):
    """With one preprocessing, perhaps labels, and one split into `fit` and `check`."""

    preprocessing: Preprocessing | None  # None for a function of the user's
    labels: list[int] | None
    seed: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, number: int) -> Array: ...

    @abstractmethod
    def folders(self) -> Sequence[Hashable]:
        """Each photograph's. The split takes them for classes."""

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def batches(self, size: int) -> Iterator[Array]:
        images = iter(self)
        while batch := list(islice(images, size)):
            yield np.stack(batch)

    @cached_property
    def holdout(self) -> Holdout:
        return hold_out(self.folders(), self.seed)

    @property
    def fit(self) -> "Dataset":
        return self.subset(self.holdout.fit)

    @property
    def check(self) -> "Dataset":
        """Those that nothing is fitted to, so that they can judge the fit."""
        return self.subset(self.holdout.check)

    def at_most(self, count: int) -> "Dataset":
        """The first ones, which a draw and a split both keep even over the classes."""
        return self.subset(range(len(self))[:count])

    def thinned(self, fit: int, check: int) -> "Dataset":
        """At most so many of each side, which stay on their sides."""
        fitting, checking = self.holdout.fit[:fit], self.holdout.check[:check]
        subset, numbers = self.subset(fitting + checking), [*range(len(fitting + checking))]
        vars(subset)["holdout"] = Holdout(numbers[: len(fitting)], numbers[len(fitting) :])
        return subset

    def subset(self, numbers: Sequence[int]) -> "Dataset":
        labels = self.labels and [self.labels[number] for number in numbers]
        return Mapped(self.__getitem__, numbers, self.preprocessing, labels, self.seed)


@dataclass(frozen=True)
class Mapped(Dataset):
    """A function's results for some keys, such as files."""

    read: Callable[[Any], Array]
    keys: Sequence[Any]
    preprocessing: Preprocessing | None = None
    labels: list[int] | None = None
    seed: int = 0

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, number: int) -> Array:
        return self.read(self.keys[number])

    def folders(self) -> list[Path | None]:
        return [Path(k).parent if isinstance(k, str | os.PathLike) else None for k in self.keys]
