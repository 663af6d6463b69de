"""Recognising a photograph that has been seen before, even resized or recompressed."""

import hashlib
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from pareflow.images.transforms import Decoded, Pixels

_SIDE = 24
_MOST_RELATIVE_DIFFERENCE = 0.15  # of the contrast, or any two plain pictures would be copies
# In levels of 255. A copy is close everywhere, while two shots of one scene differ somewhere.
_MOST_COLOUR_SHIFT, _MOST_LOCAL_DIFFERENCE = 8, 22
# A fixed camera's frames look as alike as copies do. But they share a size and an encoding, and
# between such files a copy differs by next to nothing, not even by the sensor's noise.
_MOST_IF_ENCODED_ALIKE, _MOST_NOISE = 1, 0.5


class PerceptualHash(NamedTuple):
    exact: str  # of what the model sees, and so the same in any lossless format
    encoding: int
    colour: NDArray[np.float32]
    thumbnail: NDArray[np.float32]  # grey, less its mean
    grain: NDArray[np.uint8]  # single pixels

    @classmethod
    def of(cls, decoded: Decoded, crop: Pixels) -> Self:
        photograph = decoded.pixels
        # Averaging would enlarge a very small picture in blocks.
        method = cv2.INTER_AREA if min(photograph.shape[:2]) >= 2 * _SIDE else cv2.INTER_CUBIC
        small = cv2.resize(photograph, (2 * _SIDE, 2 * _SIDE), interpolation=method)
        grey = cv2.pyrDown(cv2.cvtColor(small.astype(np.float32), cv2.COLOR_BGR2GRAY)).ravel()
        grain = cv2.resize(photograph, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)
        return cls(
            exact=hashlib.sha256(crop.tobytes()).hexdigest(),
            encoding=hash((photograph.shape, decoded.encoding)),
            colour=small.mean((0, 1), np.float32),
            thumbnail=np.asarray(grey - grey.mean(), np.float32),
            grain=np.asarray(grain[..., 1].ravel(), np.uint8),
        )


class Seen:
    """Hashes, numbered in the order in which they were added."""

    def __init__(self, capacity: int) -> None:
        self._count, self._exact = 0, dict[str, int]()
        self._encodings = np.empty(capacity, np.int64)
        self._colours = np.empty((3, capacity), np.float32)
        self._thumbnails = np.empty((capacity, _SIDE**2), np.float32)
        self._grains = np.empty((capacity, _SIDE**2), np.int16)

    def add(self, new: PerceptualHash) -> None:
        self._exact[new.exact] = number = self._count
        self._encodings[number], self._colours[:, number] = new.encoding, new.colour
        self._thumbnails[number], self._grains[number] = new.thumbnail, new.grain
        self._count += 1

    def identical(self, new: PerceptualHash) -> list[int]:
        return [self._exact[new.exact]] if new.exact in self._exact else []

    def similar(self, new: PerceptualHash) -> list[int]:
        """Those that `new` is a copy of, however it was saved."""
        shifts = np.abs(self._colours[:, : self._count] - new.colour[:, np.newaxis]).max(axis=0)
        near = np.flatnonzero(shifts <= _MOST_COLOUR_SHIFT)
        differences = np.abs(self._thumbnails[near] - new.thumbnail)
        faint = differences.mean(1) < _MOST_RELATIVE_DIFFERENCE * np.abs(new.thumbnail).mean()
        near, largest = near[faint], differences[faint].max(1)
        noise = np.abs(self._grains[near] - new.grain).mean(1)
        is_copy = np.where(
            self._encodings[near] == new.encoding,
            (largest <= _MOST_IF_ENCODED_ALIKE) & (noise <= _MOST_NOISE),
            largest <= _MOST_LOCAL_DIFFERENCE,
        )
        return self.identical(new) or list(near[is_copy].tolist())
