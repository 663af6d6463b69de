"""Recognising a photograph that has been seen before, even resized or recompressed."""

import hashlib
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from pareflow.images.transforms import Pixels

_SIDE = 24
_MOST_RELATIVE_DIFFERENCE = 0.15  # of the contrast, or any two plain pictures would be copies
# In levels of 255. A copy is close everywhere, while two shots of one scene differ somewhere.
_MOST_COLOUR_SHIFT, _MOST_IF_RESIZED = 8, 22
_MOST_AT_ONE_SIZE = 6  # stricter, for the sake of a fixed camera's many similar frames


class Fingerprint(NamedTuple):
    exact: str  # of what the model sees, and so the same in any lossless format
    size: tuple[int, ...]
    colour: NDArray[np.float32]
    thumbnail: NDArray[np.float32]  # grey, less its mean

    @classmethod
    def of(cls, photograph: Pixels, crop: Pixels) -> Self:
        size = 2 * _SIDE, 2 * _SIDE
        small = cv2.resize(photograph, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        grey = np.asarray(cv2.pyrDown(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)), np.float32).ravel()
        exact = hashlib.sha256(crop.tobytes()).hexdigest()
        return cls(exact, photograph.shape[:2], small.mean((0, 1)), grey - grey.mean())


class Seen:
    """Fingerprints, numbered in the order in which they were added."""

    def __init__(self, capacity: int) -> None:
        self._count, self._exact = 0, dict[str, int]()
        self._sizes = np.empty((capacity, 2), np.int32)
        self._colours = np.empty((3, capacity), np.float32)
        self._thumbnails = np.empty((capacity, _SIDE**2), np.float32)

    def add(self, new: Fingerprint) -> None:
        self._exact[new.exact], self._sizes[self._count] = self._count, new.size
        self._colours[:, self._count], self._thumbnails[self._count] = new.colour, new.thumbnail
        self._count += 1

    def identical(self, new: Fingerprint) -> int | None:
        return self._exact.get(new.exact)

    def alike(self, new: Fingerprint) -> list[int]:
        """Those that `new` is a copy of."""
        if (same := self.identical(new)) is not None:
            return [same]
        shifts = np.abs(self._colours[:, : self._count] - new.colour[:, np.newaxis]).max(axis=0)
        near = np.flatnonzero(shifts <= _MOST_COLOUR_SHIFT)
        differences = np.abs(self._thumbnails[near] - new.thumbnail)
        faint = differences.mean(1) < _MOST_RELATIVE_DIFFERENCE * np.abs(new.thumbnail).mean()
        most = np.where((self._sizes[near] == new.size).all(1), _MOST_AT_ONE_SIZE, _MOST_IF_RESIZED)
        return list(near[faint & (differences.max(1) <= most)].tolist())
