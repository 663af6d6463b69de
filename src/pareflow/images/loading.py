"""Photographs on disk, and decoding them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.images.decoding import NOT_READ, opened
from pareflow.images.folders import class_folder_of, find_photographs
from pareflow.images.preprocessing import Preprocessing, as_pair
from pareflow.images.transforms import Decoded, Pixels

MAX_PIXELS = 150 * 10**6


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
        return class_folder_of(self.name)

    def decode(self) -> Decoded:
        whole = _decode(self.file)
        if self.window is None:
            return whole
        top, left, side = self.window
        square = whole.image.crop((left, top, left + side, top + side))
        return whole._replace(image=square, extent=square.size)


def photographs_in(folder: Path, digest: Callable[[Path], str]) -> list[Photograph]:
    return [Photograph(n, folder / n, digest(folder / n)) for n in find_photographs(folder)]


def photographs_among(*folders: Path) -> list[list[Photograph]]:
    """Of each. A file is read only if another has its size, since only then can it be a copy."""
    found = {folder: photographs_in(folder, lambda f: str(f.stat().st_size)) for folder in folders}
    sizes = Counter(each.digest for photographs in found.values() for each in photographs)

    def told_apart(each: Photograph) -> Photograph:
        return replace(each, digest=sha256_of(each.file)) if sizes[each.digest] > 1 else each

    found = {folder: list(map(told_apart, photographs)) for folder, photographs in found.items()}
    return [found[folder] for folder in folders]


def read_photograph(file: Path) -> Pixels:
    """Upright, 8-bit blue-green-red, whatever the file's own mode and orientation.

    By Pillow, as in training. OpenCV cannot tell a size before it decodes, and darkens a TIFF by
    its alpha.
    """
    return _decode(file).pixels


def decode_for(file: Path, preprocessing: Preprocessing) -> Decoded:
    """For serving: a large JPEG comes at the least fraction of its size that will do."""
    return _decode(file, max(as_pair(preprocessing.resize)))


def _decode(file: Path, least_side: int | None = None) -> Decoded:
    too_large = f"{file} has over {MAX_PIXELS // 10**6} million pixels, the limit."
    if file.suffix.lower() in NOT_READ:
        raise UnreadableError(f"{file} is in a format that is not read. Convert it to JPEG or PNG.")
    try:
        with opened(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            encoding = f"{image.format} {getattr(image, 'quantization', '')}"
            extent = _drafted(image, least_side) if least_side else None
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
            rgb = image if image.mode == "RGB" else _in_8_bits(image).convert("RGB")
            return Decoded(rgb, extent or rgb.size, encoding)
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except Exception as error:  # each of its decoders fails in its own way
        raise UnreadableError(f"{file} is not a readable photograph.") from error


def _drafted(image: Image.Image, least_side: int) -> tuple[float, float] | None:
    """Has a JPEG decoded at down to an eighth of its size. Returns its extent, if it is upright."""
    if not isinstance(image, JpegImageFile):
        return None
    # Turning it would move a last row that is only part of a pixel.
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    drafted = (is_upright or math.gcd(8, *image.size) == 8) and image.draft(None, (least_side,) * 2)
    return drafted[1][2:] if drafted and is_upright else None


def _in_8_bits(image: Image.Image) -> Image.Image:
    """`convert` would clip deep greys, and not scale them."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("there is no telling which value is white")
    return image
