"""Preprocessing as pure functions: no files, no state, and arguments are never changed.

A photograph is height × width × 3 bytes, in OpenCV's blue-green-red order.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pareflow.arrays import Array
from pareflow.images.preprocessing import Preprocessing

Pixels = NDArray[np.uint8]


class Decoded(NamedTuple):
    image: Image.Image  # red-green-blue
    extent: tuple[float, float]  # of the photograph, which may end within the last column and row
    encoding: str  # the file's format and, for a JPEG, the tables that its quality sets

    @property
    def pixels(self) -> Pixels:
        return np.asarray(cv2.cvtColor(np.asarray(self.image), cv2.COLOR_RGB2BGR))


def preprocess(photograph: Pixels, preprocessing: Preprocessing) -> NDArray[np.float32]:
    """The model's input for one photograph, of `preprocessing.shape`."""
    return normalise(resize_and_crop(photograph, preprocessing), preprocessing)


def preprocess_decoded(photograph: Decoded, preprocessing: Preprocessing) -> NDArray[np.float32]:
    return normalise(crop_decoded(photograph, preprocessing), preprocessing)


def crop_decoded(photograph: Decoded, preprocessing: Preprocessing) -> Pixels:
    """As `resize_and_crop`, without copying a large photograph."""
    crop = _middle(photograph.image, photograph.extent, preprocessing)
    return _padded(np.asarray(cv2.cvtColor(crop, cv2.COLOR_RGB2BGR), np.uint8), preprocessing)


def resize_and_crop(photograph: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Resize and crop the centre, with the antialiasing filter that models are trained with.

    `cv2.resize` has no such filter: its bilinear and bicubic modes alias when they shrink, and
    its area mode blurs differently.
    """
    image = Image.fromarray(photograph)
    return _padded(_middle(image, image.size, preprocessing), preprocessing)


def resized_shape(
    shape: tuple[float, float], resize: int | tuple[int, int], side: str = "shorter"
) -> tuple[int, int]:
    """Rounded as torchvision does for the shorter side, and as timm does for the longer."""
    if not isinstance(resize, int):
        return resize
    if side == "longer":
        height, width = (max(round(length / (max(shape) / resize)), 1) for length in shape)
        return height, width
    return int(resize * shape[0] // min(shape)), int(resize * shape[1] // min(shape))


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


def _middle(
    image: Image.Image, extent: tuple[float, float], preprocessing: Preprocessing
) -> Pixels:
    """What a crop of the resized image would keep. Only those pixels are computed."""
    size = resized_shape(extent[::-1], preprocessing.resize, preprocessing.resize_side)[::-1]
    crop = np.minimum(size, preprocessing.crop[::-1])
    corner = np.round((size - crop) / 2)
    box = np.ravel(np.array([corner, corner + crop]) * extent / size)
    method = Image.Resampling[preprocessing.interpolation.upper()]
    return np.array(image.resize(crop.tolist(), method, box.tolist()))


def _padded(crop: Pixels, preprocessing: Preprocessing) -> Pixels:
    if preprocessing.pad is None:
        return crop
    padded = np.full((*preprocessing.crop, 3), np.multiply(preprocessing.pad[::-1], 255).round())
    (top, left, _), (rows, columns, _) = np.subtract(padded.shape, crop.shape) // 2, crop.shape
    padded[top : top + rows, left : left + columns] = crop
    return padded.astype(np.uint8)
