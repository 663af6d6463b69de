"""A folder with one model, its preprocessing and its class names, as `reports/recommended/` is."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pareflow.formats import Stored
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.artifact import Artifact

_CLASSES = "classes.txt"


@dataclass(frozen=True)
class _Index(Stored, format="recommended", file="recommended.json"):
    variant: str
    runtime: str
    precision: str
    file: str


@dataclass(frozen=True)
class _Preprocessing(Preprocessing, Stored, format="preprocessing", file="preprocessing.json"):
    pass


def pack(
    model: Artifact, preprocessing: Preprocessing, classes: Sequence[str], folder: Path
) -> None:
    folder.mkdir()
    for file in model.files:
        shutil.copyfile(file, folder / file.name)
    _Index(*model.key, packed_name(model)).save(folder)
    _Preprocessing(**vars(preprocessing)).save(folder)
    lines = "".join(f"{' '.join(name.split())}\n" for name in classes)
    (folder / _CLASSES).write_text(lines, encoding="utf-8")


def packed_name(model: Artifact) -> str:
    """A checkpoint is the folder itself."""
    return "." if model.file.is_dir() else model.file.name


def unpack(folder: Path) -> tuple[Artifact, Preprocessing, list[str]]:
    index = _Index.load(folder)
    return (
        Artifact(index.variant, index.runtime, index.precision, folder / index.file),
        Preprocessing(**vars(_Preprocessing.load(folder))),
        (folder / _CLASSES).read_text(encoding="utf-8-sig").splitlines(),
    )
