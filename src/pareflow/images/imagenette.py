"""Imagenette, fast.ai's ten-class subset of ImageNet: downloaded once per machine."""

import logging
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
import pooch

from pareflow.errors import PareflowError, explaining
from pareflow.images.config import Archive

logger = logging.getLogger(__name__)


IMAGENETTE = Archive(
    url="https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
    checksum="md5:3df6f0d01a2c9592104656642f5e78a3",  # the one that torchvision checks
)


def fetch_imagenette(archive: Archive) -> Path:
    """The folder that holds `train/` and `val/`. It appears whole or not at all."""
    cache = platformdirs.user_cache_path("pareflow", ensure_exists=True)
    folder = cache / f"imagenette-{archive.checksum.replace(':', '-')}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            unpacked = _unpack(_download(archive, Path(scratch)), Path(scratch) / "unpacked")
            with suppress(OSError):  # another run may have got there first
                unpacked.rename(folder)
    return folder


def _download(archive: Archive, folder: Path) -> Path:
    logger.info("downloading %s", archive.url)
    advice = "Check the network, or point `data` at folders of your own."
    try:
        with explaining(f"Could not download {archive.url}", advice, kind=OSError):
            return Path(pooch.retrieve(archive.url, archive.checksum, fname="archive", path=folder))
    except ValueError as error:
        raise PareflowError(
            f"{archive.url} does not have the checksum {archive.checksum}, so it was discarded."
        ) from error


def _unpack(file: Path, folder: Path) -> Path:
    with (
        explaining("Could not unpack Imagenette", kind=tarfile.TarError),
        tarfile.open(file) as tar,
    ):
        tar.extractall(folder, filter="data")
    for validation in folder.glob("*/val"):
        if (validation.parent / "train").is_dir():
            return validation.parent
    raise PareflowError("The Imagenette archive has no folder with train/ and val/ in it.")
