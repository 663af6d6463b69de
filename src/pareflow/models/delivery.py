"""Writing a model into a folder that the user chose."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError

from pareflow.errors import PareflowError, some_of
from pareflow.models.card import ONNX, Card
from pareflow.models.metadata import read_card


@contextmanager
def delivering(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """A draft folder. Its files reach `folder` only on success, and replace only pareflow's own."""
    if foreign := [
        name for name in names if (folder / name).exists() and not _is_ours(folder, name)
    ]:
        raise PareflowError(
            f"{folder} has {some_of(foreign)}, which pareflow did not write. Choose another folder."
        )
    nearest_existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".pareflow-", dir=nearest_existing) as draft:
        yield Path(draft)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            Path(draft, name).replace(folder / name)


def _is_ours(folder: Path, name: str) -> bool:
    try:
        read_card(folder / name) if name == ONNX else Card.of_checkpoint(folder)
    except (PareflowError, DecodeError):
        return False
    return True
