"""Putting a build in the place of those that share its files, or else changing nothing."""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from pareflow.builds.choice import Build
from pareflow.errors import PareflowError


def installed(family: str) -> dict[str, metadata.Distribution]:
    """By name, those of this environment alone: the system's are not ours to remove."""
    found = {}
    for each in metadata.distributions(path=[sysconfig.get_path("platlib")]):
        name = re.sub(r"[-_.]+", "-", each.name or "").lower()
        if re.fullmatch(family, name):
            found[name] = each
    return found


def swap_in(build: Build, family: str) -> None:
    """Downloads first, so that the old build is away only while the new one is unpacked."""
    with TemporaryDirectory() as wheels:
        index = ["--extra-index-url", build.index] if build.index else []
        _python("-m", "pip", "wheel", "--wheel-dir", wheels, *index, *build.requirements)
        with _set_aside(family):
            _python(
                "-m", "pip", "install", "--no-index", "--find-links", wheels, *build.requirements
            )
            _python("-c", f"import pareflow, {build.module}")  # the first turns telemetry off


@contextmanager
def _set_aside(family: str) -> Iterator[None]:
    """As `pip uninstall`, but undone on a failure, with no need for the network."""
    with TemporaryDirectory(prefix="replaced-", dir=sys.prefix) as aside:
        moves = {file: Path(aside, str(number)) for number, file in enumerate(_files(family))}
        emptied = False
        try:
            for file, place in moves.items():
                os.renames(file, place)  # which also removes the folders that it empties
            emptied = True
            yield
        except BaseException:
            for file in _files(family) if emptied else ():
                os.renames(file, Path(aside, "failed"))
            for file, place in moves.items():
                if place.exists():
                    file.parent.mkdir(parents=True, exist_ok=True)
                    place.replace(file)
            raise


def _files(family: str) -> set[Path]:
    listed = (file for each in installed(family).values() for file in each.files or ())
    return {path for file in listed if (path := Path(os.path.normpath(file.locate()))).is_file()}


def _python(*arguments: str) -> None:
    # Or TensorRT's older packages would start a pip of their own, in the middle of a download.
    variables = os.environ | {"NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1"}
    result = subprocess.run(
        [sys.executable, "-P", *arguments], env=variables, capture_output=True, text=True
    )
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        causes = [line for line in lines if re.search("ERROR:|Error: ", line)]  # pip ends on hints
        raise PareflowError((causes or lines)[-1].strip().removeprefix("ERROR: ").rstrip("."))
