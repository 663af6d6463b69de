"""A folder with one model, its preprocessing and its class names, as `reports/recommended/` is."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pareflow.formats import Stored
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.artifact import Artifact

_CLASSES = "classes.txt"


@dataclass(frozen=True)
class Times:
    """Medians on the host that chose the model. The last two are for one photograph."""

    batch: int
    threads: int
    model_ms: float
    stable: bool
    decoding_ms: float | None = None
    preprocessing_ms: float | None = None


@dataclass(frozen=True)
class _Index(Stored, format="recommended", file="recommended.json"):
    variant: str
    runtime: str
    precision: str
    file: str
    times: Times | None = None


@dataclass(frozen=True)
class _Preprocessing(Preprocessing, Stored, format="preprocessing", file="preprocessing.json"):
    pass


def pack(
    model: Artifact,
    preprocessing: Preprocessing,
    classes: Sequence[str],
    folder: Path,
    times: Times | None = None,
) -> None:
    folder.mkdir()
    for file in model.files:
        shutil.copyfile(file, folder / _plain(file.name))
    _Index(*model.key, packed_name(model), times).save(folder)
    _Preprocessing(**vars(preprocessing)).save(folder)
    lines = "".join(f"{' '.join(name.split())}\n" for name in classes)
    (folder / _CLASSES).write_text(lines, encoding="utf-8")


def packed_name(model: Artifact) -> str:
    """A checkpoint is the folder itself."""
    return "." if model.file.is_dir() else _plain(model.file.name)


def _plain(name: str) -> str:
    """Without its precision, so that a deployment need not follow the winner's."""
    return re.sub(r"\.(int8|fp16|fp32|float)(\.openvino)?(?=\.)", "", name)


def is_packed(folder: Path) -> bool:
    return (folder / _Index.FILE).exists()


def unpack(folder: Path) -> tuple[Artifact, Preprocessing, list[str]]:
    index = _Index.load(folder)
    return (
        Artifact(index.variant, index.runtime, index.precision, folder / index.file),
        Preprocessing(**vars(_Preprocessing.load(folder))),
        (folder / _CLASSES).read_text(encoding="utf-8-sig").splitlines(),
    )
