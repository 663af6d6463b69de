"""A drawn set of photographs, resized and cropped once, and read back a batch at a time."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from pareflow.arrays import Array
from pareflow.formats import Stored
from pareflow.images.config import Archive
from pareflow.images.dataset import Dataset
from pareflow.images.folders import class_folder_of
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import Pixels, normalise, scaled_down

PIXELS = "crops.bgr"  # photographs × height × width × 3 bytes, with no header


@dataclass(frozen=True)
class Crops(Dataset, Stored, format="crops", file="index.json"):
    folder: Path
    source: str
    preprocessing: Preprocessing
    names: list[str]
    labels: list[int] | None
    available: int  # how many the source holds
    unreadable: list[str]
    withheld: int  # left out because the other set has them
    class_names: list[str] = field(default_factory=list)  # the model's; kept only for evaluation
    copies: int = 0  # left out because this set has them already
    seed: int = 0  # of the draw and the hold-out split
    ambiguity: str = ""  # why its folders give no labels, where they could be read in two ways
    archive: Archive | None = None  # where `imagenette` came from, if not from its usual place

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: int) -> Array:
        return normalise(self.pixels(number), self.preprocessing)

    def folders(self) -> list[str | None]:
        return [class_folder_of(name) for name in self.names]

    @property
    def undrawn(self) -> int:
        """How many the limit on their number has left out."""
        return self.available - len(self) - len(self.unreadable) - self.withheld - self.copies

    def at(self, preprocessing: Preprocessing | None) -> Dataset:
        """For a model that has been given a smaller input. The split stays the same."""
        if preprocessing is None or preprocessing == self.preprocessing:
            return self
        return _ScaledDown(self, preprocessing)

    def pixels(self, index: int) -> Pixels:
        """Read and not mapped, so that memory stays flat."""
        shape = (*self.preprocessing.crop, 3)
        size = math.prod(shape)
        return np.fromfile(self.folder / PIXELS, np.uint8, size, offset=index * size).reshape(shape)

    def content(self) -> dict[str, Any]:
        return {key: value for key, value in super().content().items() if key != "folder"}

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.read(folder / cls.FILE, folder=folder)


class _ScaledDown(Dataset):
    def __init__(self, crops: Crops, preprocessing: Preprocessing) -> None:
        self._crops, self._to = crops, preprocessing
        self.preprocessing, self.labels, self.seed = preprocessing, crops.labels, crops.seed

    def __len__(self) -> int:
        return len(self._crops)

    def __getitem__(self, number: int) -> Array:
        return normalise(scaled_down(self._crops.pixels(number), self._to), self._to)

    def folders(self) -> list[str | None]:
        return self._crops.folders()
