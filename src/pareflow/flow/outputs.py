"""The folders that steps replace, and keeping the user's own files out of harm's way.

DVC deletes a stage's whole folder before it runs the stage, so a run that finds a file of the
user's in one stops first. `.dvcignore` hides such files from DVC's other commands.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pareflow.delivery import BYTECODE
from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_internals import Repository
from pareflow.flow.pipeline import ARTIFACTS, REPORTS, STATE, Pipeline
from pareflow.flow.receipts import RECEIPT, Receipt
from pareflow.formats import hash_of, sha256_of

logger = logging.getLogger(__name__)

_REPLACED = STATE / "replaced"
_UNBUILT = "no.variants"  # a name that no variant can have
_DVC_DRAFT = re.compile(r"\.[\w-]{22}\.tmp")  # left by a checkout that was killed


def require_inputs_elsewhere(inputs: Iterable[Path], pipeline: Pipeline) -> None:
    outputs = {ARTIFACTS, REPORTS, *(stage.output for stage in pipeline.stages.values())}
    places = {folder.resolve(): folder for folder in sorted(outputs)}
    for path in set(inputs):
        for place, folder in places.items():
            if path.resolve().is_relative_to(place):
                raise PareflowError(
                    f"{path} is an input, and lies in {folder}/, whose files a run replaces. Move "
                    "it out, and name its new place."
                )


def require_no_strays(folders: Iterable[Path]) -> None:
    strays: list[str] = []
    for folder in folders:
        if folder.is_symlink():
            raise PareflowError(
                f"{folder} is a symbolic link, and DVC needs a real folder there. Remove the link "
                f"(rm '{folder}'), which leaves its target alone. To reach the results from "
                f"another place, put a link there that points to {folder}."
            )
        strays += map(str, _strays_in(folder))
    if strays:
        raise PareflowError(
            f"pareflow has no record of writing {some_of(strays)}, and a run replaces the whole "
            f"folder. Move {'them' if strays[1:] else 'it'} out of {REPORTS}/ and {ARTIFACTS}/, "
            "and run again."
        )


def remove_output(folder: Path, digests: Digests) -> None:
    """Delete the files that a step wrote, and no others. Those changed since are set aside."""
    receipt, strays = Receipt.find(folder), _strays_in(folder)
    for name in receipt.damaged_files(folder, digests) if receipt else ():
        if (folder / name).is_file():
            set_aside(folder / name)
    # The receipt goes last, so that after a kill it still says whose the rest are.
    for file in sorted(set(_files_in(folder)) - set(strays), key=lambda f: f == folder / RECEIPT):
        file.unlink()
    for emptied, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(emptied).rmdir()


def mark_unbuilt(pipeline: Pipeline) -> None:
    """DVC wants every dep to exist, and not to be empty."""
    for marker in [*ARTIFACTS.glob(f"*/{_UNBUILT}"), *ARTIFACTS.glob(f"*/*/{_UNBUILT}")]:
        if marker.parent not in pipeline.unbuilt:
            marker.unlink()
            with suppress(OSError):
                marker.parent.rmdir()
    for folder in pipeline.unbuilt:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNBUILT).touch()


def set_aside(file: Path) -> None:
    """It may be damaged, or it may hold the user's edits."""
    (kept := _REPLACED / sha256_of(file)[:8] / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, kept)
    logger.warning("%s is damaged or edited, and will be replaced. It is now %s", file, kept)


def _strays_in(folder: Path) -> list[Path]:
    found = (f for f in _files_in(folder) if f != folder / RECEIPT and not f.match(BYTECODE))
    files = [f for f in found if f.name != _UNBUILT and not _DVC_DRAFT.fullmatch(f.name)]
    if receipt := Receipt.find(folder):
        return [f for f in files if f.relative_to(folder).as_posix() not in receipt.outputs]
    if not files:
        return []
    # With the receipt lost, a file that DVC has recorded is known to be a step's.
    with Repository.open() as repo:
        return [file for file in files if not (file.is_file() and repo.has(hash_of(file, "md5")))]


def _files_in(folder: Path) -> list[Path]:
    """With links, which are not followed. A file in the folder's own place counts too."""
    return sorted(p for p in (folder, *folder.rglob("*")) if p.is_file() or p.is_symlink())
