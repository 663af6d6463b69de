"""Preprocessing as pure functions: no files, no state, and arguments are never changed.

A photograph is height × width × 3 bytes, in OpenCV's blue-green-red order.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pareflow.arrays import Array
from pareflow.images.preprocessing import Preprocessing

Pixels = NDArray[np.uint8]

_SUPPORT = {"bilinear": 1, "bicubic": 2}
_BAND = 32
# With weights in these steps every sum is exact in float32, so all CPUs give the same crops.
_STEPS = 2**15


def preprocess(photograph: Pixels, preprocessing: Preprocessing) -> NDArray[np.float32]:
    """The model's input for one photograph, of `preprocessing.shape`."""
    return normalise(resize_and_crop(photograph, preprocessing), preprocessing)


def resize_and_crop(photograph: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Resize and crop the centre, with the antialiasing filter that models are trained with.

    `cv2.resize` has no such filter: its bilinear and bicubic modes alias when they shrink, and
    its area mode blurs differently. Applying the filter as two matrix products also means that
    only the pixels inside the crop are computed.
    """
    shape = photograph.shape[0], photograph.shape[1]
    height, width = resized_shape(shape, preprocessing.resize, preprocessing.resize_side)
    rows, columns = map(min, (height, width), preprocessing.crop)
    narrowed = _resample_rows(cv2.transpose(photograph), width, columns, preprocessing)
    crop = _resample_rows(cv2.transpose(narrowed), height, rows, preprocessing)
    if preprocessing.pad is None:
        return crop
    padded = np.full((*preprocessing.crop, 3), np.multiply(preprocessing.pad[::-1], 255).round())
    top, left = (len(padded) - rows) // 2, (padded.shape[1] - columns) // 2
    padded[top : top + rows, left : left + columns] = crop
    return padded.astype(np.uint8)


def resized_shape(
    shape: tuple[int, int], resize: int | tuple[int, int], side: str = "shorter"
) -> tuple[int, int]:
    """Rounded as torchvision does for the shorter side, and as timm does for the longer."""
    if not isinstance(resize, int):
        return resize
    if side == "longer":
        height, width = (max(round(length / (max(shape) / resize)), 1) for length in shape)
        return height, width
    return resize * shape[0] // min(shape), resize * shape[1] // min(shape)


def scaled_down(crop: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Very nearly what `preprocessing`, from `scaled_to`, makes of the photograph of this crop."""
    if crop.shape[:2] == preprocessing.crop:
        return crop
    method = Image.Resampling[preprocessing.interpolation.upper()]
    return np.asarray(ImageOps.fit(Image.fromarray(crop), preprocessing.crop[::-1], method))


def swap_channels(crop: Pixels, channels: str) -> Array:
    """From blue-green-red to the model's order."""
    if channels == "grey":
        return cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)[..., np.newaxis]
    return cv2.cvtColor(crop, cv2.COLOR_BGR2RGB) if channels == "rgb" else crop.copy()


def normalise(crop: Pixels, preprocessing: Preprocessing) -> NDArray[np.float32]:
    planes = swap_channels(crop, preprocessing.channels).transpose(2, 0, 1)
    mean = np.array(preprocessing.mean, np.float32).reshape(-1, 1, 1)
    std = np.array(preprocessing.std, np.float32).reshape(-1, 1, 1)
    scaled = np.ascontiguousarray(planes, np.float32) / 255
    image = (scaled - mean) / std
    return np.ascontiguousarray(np.moveaxis(image, 0, -1) if preprocessing.channels_last else image)


def _resample_rows(image: Array, resized: int, kept: int, preprocessing: Preprocessing) -> Pixels:
    """The middle `kept` rows of the image, had it been resized to `resized` rows."""
    scale = len(image) / resized
    stretch = max(scale, 1)  # shrinking widens the filter: that is the antialiasing
    reach = _SUPPORT[preprocessing.interpolation] * stretch
    centres = (round((resized - kept) / 2) + np.arange(kept) + 0.5) * scale
    rows = image.reshape(len(image), -1)
    bands = []
    # Band by band, since each output row draws on only a few input rows.
    for band in np.split(centres, range(_BAND, kept, _BAND)):
        first, end = max(int(band[0] - reach), 0), min(int(band[-1] + reach) + 1, len(image))
        distance = np.abs(np.arange(first, end) + 0.5 - band[:, np.newaxis]) / stretch
        weights = _filter(distance, preprocessing.interpolation)
        weights = np.round(weights / weights.sum(axis=1, keepdims=True) * _STEPS) / _STEPS
        weights = weights.astype(np.float32)
        nothing_added = np.empty(0, np.float32)
        bands.append(cv2.gemm(weights, rows[first:end].astype(np.float32), 1, nothing_added, 0))
    resampled = np.concatenate(bands).reshape(kept, *image.shape[1:])
    return np.asarray(np.clip(resampled + 0.5, 0, 255), np.uint8)


def _filter(x: Array, interpolation: str) -> Array:
    if interpolation == "bilinear":
        return np.where(x < 1, 1 - x, 0)
    # Keys' cubic with a = -0.5, as in Pillow. OpenCV's own has a = -0.75.
    near, far = (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.where(x < 1, near, np.where(x < 2, far, 0))
