"""A model on disk, and the manifest in which a step lists those that it made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pareflow.formats import Stored
from pareflow.models.card import DESCRIPTION, ONNX, TENSORS, Description, why_no_module

ORIGINAL = "original"  # the unpruned model's variant


@dataclass(frozen=True)
class Artifact:
    """One variant in one runtime and precision. One that could not be made says why."""

    variant: str
    runtime: str
    precision: str
    file: Path = Path()  # what its runtime opens, which for a checkpoint is a folder
    companions: tuple[str, ...] = ()  # the other files that it needs, beside that or in it
    shape: tuple[int, ...] = ()  # of its input, for one photograph
    batch: int | None = None  # the size that it was built for, if that changes its kernels
    made_from: Path | None = None
    status: Literal["ok", "skipped", "failed"] = "ok"
    reason: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.variant, self.runtime, self.precision

    @property
    def exists(self) -> bool:
        return self.status == "ok"

    @property
    def is_portable(self) -> bool:
        """Whether it is a float export or a checkpoint, which other runtimes may take too."""
        return self.runtime in ("onnxruntime", "torch") and self.precision == "fp32"

    @property
    def files(self) -> list[Path]:
        if self.file.is_dir():
            return [self.file / name for name in self.companions]
        return [self.file, *map(self.file.with_name, self.companions)]

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files if file.suffix != ".json")

    def derived(self, runtime: str, precision: str, file: Path, *companions: str) -> Self:
        """Another that was made from this one."""
        return type(self)(
            self.variant, runtime, precision, file, companions, self.shape, made_from=self.file
        )

    def absent(
        self, runtime: str, precision: str, reason: object, status: Literal["skipped", "failed"]
    ) -> Self:
        """Another that could not be."""
        return type(self)(self.variant, runtime, precision, status=status, reason=str(reason))


def onnx_artifact(file: Path, variant: str = ORIGINAL) -> Artifact:
    """Any float ONNX file."""
    return Artifact(variant, "onnxruntime", "fp32", file)


def checkpoint_artifact(folder: Path, variant: str = ORIGINAL) -> Artifact:
    shape = Description.load(folder).card.preprocessing.shape
    model = Artifact(variant, "torch", "fp32", folder, (TENSORS, DESCRIPTION), shape)
    reason = why_no_module(folder)
    return replace(model, status="skipped", reason=reason) if reason else model


def exported_artifact(
    checkpoint: Path, variant: str = ORIGINAL, folder: Path | None = None
) -> Artifact:
    """A checkpoint's float graph, which lies in `folder`, or else beside its tensors."""
    file = (folder or checkpoint) / ONNX
    return checkpoint_artifact(checkpoint, variant).derived("onnxruntime", "fp32", file)


@dataclass(frozen=True)
class _Manifest(Stored, format="artifacts", file="artifacts.json"):
    artifacts: list[Artifact]  # with paths from its folder


@dataclass(frozen=True)
class _Absences(Stored, format="absences", file="absent.json"):
    """All that version 0.1.0 listed."""

    absences: list[Artifact]


def save_artifacts(artifacts: Iterable[Artifact], folder: Path) -> None:
    listed = [
        replace(a, file=a.file.relative_to(folder) if a.exists else Path()) for a in artifacts
    ]
    _Manifest(listed).save(folder)


def artifacts_in(folder: Path) -> list[Artifact]:
    if (folder / _Absences.FILE).exists():
        return _Absences.load(folder).absences
    return [replace(a, file=folder / a.file) for a in _Manifest.load(folder).artifacts]
