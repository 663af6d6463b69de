"""Putting a build in the place of those that share its files, or else changing nothing."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from pareflow.builds.choice import Build
from pareflow.errors import PareflowError

_ASIDE = Path(sys.prefix, "replaced-build")
_OLD = _ASIDE / "files"  # there until the new build is accepted
_REPLACED = _ASIDE / "distributions"  # written once all of their old files are away


def installed(family: str) -> dict[str, metadata.Distribution]:
    """By name, those of this environment alone: the system's are not ours to remove."""
    found = {}
    for each in metadata.distributions(path=[sysconfig.get_path("platlib")]):
        if re.fullmatch(family, name := _canonical(each.name or "")):
            found[name] = each
    return found


def swap_in(build: Build, family: str, accept: Callable[[], object]) -> None:
    """Downloads first, so that the old build is away only while the new one is unpacked and tried.

    `accept` raises if the new one does not work.
    """
    with TemporaryDirectory() as wheels:
        index = ["--extra-index-url", build.index] if build.index else []
        _pip("wheel", "--wheel-dir", wheels, *index, *build.requirements)
        install = "install", "--no-index", "--find-links", wheels, *build.requirements
        planned = json.loads(_pip(*install, "--dry-run", "--quiet", "--report", "-"))["install"]
        try:
            _set_aside("|".join([family, *(_canonical(p["metadata"]["name"]) for p in planned)]))
            _pip(*install)
            accept()
            _OLD.rename(_ASIDE / "outdated")
        finally:
            restore()


def restore() -> None:
    """Undoes a swap that did not finish, even one that was killed. It needs no network."""
    if _OLD.exists() and _REPLACED.exists():
        for file in _files(_REPLACED.read_text()):
            os.renames(file, _ASIDE / "failed")  # which also removes the folders that it empties
        _REPLACED.unlink()
    for file in [each for each in _OLD.rglob("*") if each.is_file()]:
        os.renames(file, Path(sys.prefix, file.relative_to(_OLD)))
    shutil.rmtree(_ASIDE, ignore_errors=True)


def _set_aside(family: str) -> None:
    _OLD.mkdir(parents=True)
    for file in _files(family):
        os.renames(file, _OLD / file.relative_to(sys.prefix))
    _REPLACED.write_text(family)


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _files(family: str) -> set[Path]:
    listed = (file for each in installed(family).values() for file in each.files or ())
    return {path for file in listed if (path := Path(os.path.normpath(file.locate()))).is_file()}


def _pip(*arguments: str) -> str:
    # Or TensorRT's older packages would start a pip of their own, in the middle of a download.
    variables = os.environ | {"NVIDIA_TENSORRT_DISABLE_INTERNAL_PIP": "1"}
    result = subprocess.run(
        [sys.executable, "-P", "-m", "pip", *arguments],
        env=variables,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        causes = [line for line in lines if re.search("ERROR:|Error: ", line)]  # pip ends on hints
        raise PareflowError((causes or lines)[-1].strip().removeprefix("ERROR: ").rstrip("."))
    return result.stdout
