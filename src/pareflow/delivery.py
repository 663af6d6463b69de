"""Writing files into a folder that the user chose."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pareflow.errors import PareflowError, some_of


@contextmanager
def delivering(
    folder: Path, names: Collection[str], is_ours: Callable[[Path], bool]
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
