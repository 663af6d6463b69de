"""Writing a model into a folder that the user chose."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import ModelProto

from pareflow.errors import PareflowError, some_of
from pareflow.graph.nodes import read_onnx
from pareflow.models.card import ONNX, Card
from pareflow.models.metadata import PRODUCER, has_card


def write_onnx(model: ModelProto, file: Path) -> Path:
    """An earlier `file` is replaced whole, or not at all."""
    if file.is_dir():
        raise PareflowError(f"{file} is a folder. Name the file to write, such as {file / ONNX}.")
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise PareflowError("The model is over 2 GB, which is the limit here.") from error
    with drafting(file.parent) as draft:
        (draft / file.name).write_bytes(content)
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft / file.name).replace(file)
    return file


def _is_our_model(file: Path) -> bool:
    try:
        if file.name == ONNX:
            return has_card(model := read_onnx(file)) or model.producer_name == PRODUCER
        Card.of_checkpoint(file.parent)
    except PareflowError:
        return False
    return True


@contextmanager
def delivering(
    folder: Path, names: Collection[str], is_ours: Callable[[Path], bool] = _is_our_model
) -> Iterator[Path]:
    """A draft folder. Its files reach `folder` only on success, and replace only pareflow's own."""
    _require_ours(folder, names, is_ours)
    with drafting(folder) as draft:
        yield draft
        deliver(draft, folder, names, is_ours)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A temporary folder on the same disk as `folder`, which need not exist."""
    nearest_existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".pareflow-", dir=nearest_existing) as draft:
        yield Path(draft)


def deliver(
    draft: Path, folder: Path, names: Collection[str], is_ours: Callable[[Path], bool]
) -> None:
    _require_ours(folder, names, is_ours)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (draft / name).exists():
            (draft / name).replace(folder / name)
        else:  # an earlier run's would seem to belong with these
            (folder / name).unlink(missing_ok=True)


def _require_ours(folder: Path, names: Collection[str], is_ours: Callable[[Path], bool]) -> None:
    if foreign := [n for n in names if (folder / n).exists() and not is_ours(folder / n)]:
        raise PareflowError(
            f"{folder} has {some_of(foreign)}, which pareflow did not write. Choose another folder."
        )
