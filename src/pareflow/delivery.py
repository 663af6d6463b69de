"""Writing files into a folder that the user chose."""

import signal
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pareflow.errors import PareflowError, some_of
from pareflow.formats import Stored, sha256_of
from pareflow.interrupts import deferring

BYTECODE = "__pycache__/*.pyc"  # which Python leaves beside a script of ours that is imported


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


@dataclass(frozen=True)
class _Delivered(Stored, format="delivered", file="delivered.json"):
    files: dict[str, list[str]]  # the SHA-256 that each has; both, while it is being replaced


class TreeDelivery:
    """Replaces some files and whole folders in `folder`, again and again, if it wrote them."""

    def __init__(self, folder: Path, names: Collection[str], inputs: Iterable[Path | None]) -> None:
        self.folder = folder
        for path in filter(None, inputs):
            if any(path.resolve().is_relative_to((folder / name).resolve()) for name in names):
                raise PareflowError(f"The result would replace {path}. Choose another folder.")
        _require_ours(folder, [_Delivered.FILE], _Delivered.accounts_for)
        self._ours(names)

    def replace(self, draft: Path, names: Collection[str]) -> None:
        """With those in `draft`, which are moved."""
        new = {name: [sha256_of(draft / name)] for name in _files_under(draft, names)}
        written, old = self._written(), self._ours(names)
        self.folder.mkdir(parents=True, exist_ok=True)
        with deferring(signal.SIGINT, signal.SIGTERM):
            self._record(draft, written | {n: written.get(n, []) + new[n] for n in new})
            for name in new:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.folder / name)
            for name in (stale := old - new.keys()):
                (self.folder / name).unlink()
                with suppress(OSError):  # until the last of them is gone
                    (self.folder / name).parent.rmdir()
            self._record(draft, {n: written[n] for n in written if n not in stale} | new)

    def _ours(self, names: Collection[str]) -> set[str]:
        found, written = _files_under(self.folder, names), self._written()

        def is_ours(file: Path) -> bool:
            return sha256_of(file) in written.get(file.relative_to(self.folder).as_posix(), ())

        _require_ours(self.folder, found, is_ours)
        return set(found)

    def _written(self) -> dict[str, list[str]]:
        return record.files if (record := _Delivered.find(self.folder)) else {}

    def _record(self, draft: Path, files: dict[str, list[str]]) -> None:
        _Delivered(files).save(draft)
        (draft / _Delivered.FILE).replace(self.folder / _Delivered.FILE)


def _files_under(folder: Path, names: Collection[str]) -> list[str]:
    paths = (path for name in names for path in (folder / name, *(folder / name).rglob("*")))
    files = (path for path in paths if path.is_file() and not path.match(BYTECODE))
    return sorted(file.relative_to(folder).as_posix() for file in files)


def _require_ours(folder: Path, names: Collection[str], is_ours: Callable[[Path], bool]) -> None:
    if foreign := [n for n in names if (folder / n).exists() and not is_ours(folder / n)]:
        raise PareflowError(
            f"{folder} has {some_of(foreign)}, which pareflow did not write. Choose another folder."
        )
