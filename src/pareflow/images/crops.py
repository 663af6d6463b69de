"""A drawn set of photographs, resized and cropped once, and read back a batch at a time."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pareflow.formats import Format
from pareflow.images.folders import class_folder_of
from pareflow.images.holdout import Holdout, hold_out
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import Pixels, normalise

PIXELS = "crops.bgr"  # photographs × height × width × 3 bytes, with no header
_INDEX = "index.json"
_FORMAT = Format("crops", 1)


@dataclass(frozen=True)
class Crops:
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

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def holdout(self) -> Holdout:
        return hold_out([class_folder_of(name) for name in self.names], self.seed)

    def batches(self, size: int) -> Iterator[NDArray[np.float32]]:
        """The model's inputs. Read and not mapped, so that memory stays flat."""
        for start in range(0, len(self), size):
            crops = map(self.pixels, range(start, min(start + size, len(self))))
            yield np.stack([normalise(crop, self.preprocessing) for crop in crops])

    def pixels(self, index: int) -> Pixels:
        shape = (*self.preprocessing.crop, 3)
        size = math.prod(shape)
        return np.fromfile(self.folder / PIXELS, np.uint8, size, offset=index * size).reshape(shape)

    def write_index(self) -> None:
        _FORMAT.write(
            self.folder / _INDEX, {k: v for k, v in asdict(self).items() if k != "folder"}
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        index = _FORMAT.read(folder / _INDEX)
        index["preprocessing"] = Preprocessing().updated(index["preprocessing"])
        return cls(folder, **index)
