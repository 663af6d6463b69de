"""Which files are photographs, and opening them with Pillow."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from pillow_heif import register_heif_opener

register_heif_opener()

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF", "HEIF", "JPEG2000")
_READ = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k"),
}
# Refused by name: Pillow would take many a camera's raw file for a TIFF, and read its preview.
NOT_READ = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".sr2", ".srf", ".srw", ".x3f"),
    *(".dcm", ".dds", ".exr", ".hdr", ".jxl", ".jxr", ".pcx", ".psd", ".qoi", ".tga", ".xcf"),
}
_LABELS = {".txt", ".xml", ".json", ".csv"}  # often one beside each photograph, so not looked into


def is_photograph(file: Path) -> bool:
    """By its suffix, or failing that, by how it begins. It may yet prove unreadable."""
    if (suffix := file.suffix.lower()) in _READ or suffix in NOT_READ:
        return True
    if suffix in _LABELS or not file.is_file():
        return False
    try:
        with opened(file):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # each of its decoders fails in its own way
        return False


@contextmanager
def opened(file: Path) -> Iterator[Image.Image]:
    # Given a path, it would map an uncompressed TIFF, and scramble one that is turned.
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        yield Image.open(stream, formats=_FORMATS)
