"""A drawn set of photographs, resized and cropped once, and read back a batch at a time."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pareflow.formats import Format
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import normalise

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

    def __len__(self) -> int:
        return len(self.names)

    def batches(self, size: int) -> Iterator[NDArray[np.float32]]:
        """The model's inputs. Read and not mapped, so that memory stays flat."""
        shape = (*self.preprocessing.crop, 3)
        with (self.folder / PIXELS).open("rb") as stream:
            while pixels := stream.read(size * math.prod(shape)):
                crops = np.frombuffer(pixels, np.uint8).reshape(-1, *shape)
                yield np.stack([normalise(crop, self.preprocessing) for crop in crops])

    def write_index(self) -> None:
        _FORMAT.write(
            self.folder / _INDEX, {k: v for k, v in asdict(self).items() if k != "folder"}
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        index = _FORMAT.read(folder / _INDEX)
        index["preprocessing"] = Preprocessing().updated(index["preprocessing"])
        return cls(folder, **index)
