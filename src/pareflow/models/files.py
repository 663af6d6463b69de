"""Telling a model file from the other kinds of `model.source`."""

from pathlib import Path

from pareflow.errors import PareflowError

LIBRARIES = ("timm", "torchvision")
_FRAMEWORKS = {".onnx": "onnx", ".keras": "keras", ".h5": "keras", ".pkl": "fastai"}


def framework_of(source: str) -> str | None:
    """None where the source names an architecture."""
    return _FRAMEWORKS.get(Path(source).suffix.lower())


def names_code(source: str) -> bool:
    """Whether it is `package.module:function`, which is run to build the model."""
    return not framework_of(source) and source.partition(":")[0] not in LIBRARIES


def companions(file: Path) -> list[Path]:
    """Where exporters put an ONNX file's weights: `model.onnx.data`, or `model.onnx_data`."""
    others = (each for each in file.parent.iterdir() if each != file and each.is_file())
    return sorted(each for each in others if each.name.startswith(file.name))


def require_file(file: Path) -> Path:
    if not file.is_file():
        raise PareflowError(f"There is no file {file}.")
    return file
