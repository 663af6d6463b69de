"""Photographs on disk, and decoding them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from pareflow.errors import PareflowError
from pareflow.images.folders import find_photographs
from pareflow.images.transforms import Pixels


class UnreadableError(PareflowError):
    """A file that is not a whole photograph."""


@dataclass(frozen=True)
class Photograph:
    name: str  # the path within its set
    file: Path
    digest: str  # the same for every copy
    window: tuple[int, int, int] | None = None  # top, left and side, to use only a square of it

    @property
    def class_folder(self) -> str | None:
        folder, slash, _ = self.name.partition("/")
        return folder if slash else None

    def read(self) -> Pixels:
        pixels = read_photograph(self.file)
        if self.window is None:
            return pixels
        top, left, side = self.window
        return pixels[top : top + side, left : left + side]


def photographs_in(folder: Path, digest: Callable[[Path], str]) -> list[Photograph]:
    return [Photograph(n, folder / n, digest(folder / n)) for n in find_photographs(folder)]


def read_photograph(file: Path) -> Pixels:
    """Upright, 8-bit blue-green-red, whatever the file's own mode and orientation."""
    # Unlike imread, imdecode fails on a truncated JPEG instead of filling it with grey.
    try:
        pixels = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)
    except (cv2.error, FileNotFoundError, PermissionError):
        pixels = None
    if pixels is None:
        raise UnreadableError(f"{file} is not a readable photograph.")
    return cast(Pixels, pixels)
