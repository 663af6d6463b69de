"""Making new pictures out of few photographs. The original model says what each one shows."""

import math

import cv2
import numpy as np

from pareflow.images.transforms import Pixels

# Around the photographs' own scale: to only zoom in would train for larger objects than are met.
_ZOOM = 0.85, 1.2
_STRETCH = 0.12
_TILT = 0.1  # radians
_SHIFT = 0.1  # of a side
_PATCH = 0.4, 0.9  # the same


def warped(crop: Pixels, random: np.random.Generator, mirrors: bool = True) -> Pixels:
    """Shifted and perhaps mirrored. Half are left as sharp as they were; the rest are bent too."""
    facing = random.choice([-1.0, 1.0]) if mirrors else 1.0
    sides, linear = np.array(crop.shape[1::-1]), np.diag([facing, 1])
    if random.random() < 0.5:
        cos, sin = math.cos(tilt := random.normal(0, _TILT)), math.sin(tilt)
        stretches = np.exp(random.uniform(-_STRETCH, _STRETCH) * np.array([1, -1]))
        linear = random.uniform(*_ZOOM) * np.array([[cos, -sin], [sin, cos]]) * stretches @ linear
    middle, shift = (sides - 1) / 2, np.round(random.uniform(-_SHIFT, _SHIFT, 2) * sides)
    source_of_pixel = np.c_[linear, middle + shift - linear @ middle]
    flags, border = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT
    return np.asarray(cv2.warpAffine(crop, source_of_pixel, sides.tolist(), None, flags, border))


def patched(crop: Pixels, other: Pixels, random: np.random.Generator) -> Pixels:
    """With the middle of `other` pasted somewhere in it, as in CutMix."""
    sides = np.array(crop.shape[:2])
    height, width = size = np.ceil(random.uniform(*_PATCH, 2) * sides).astype(int)
    (top, left), (row, column) = random.integers(sides - size + 1), (sides - size) // 2
    result = crop.copy()
    result[top : top + height, left : left + width] = other[row:, column:][:height, :width]
    return result
