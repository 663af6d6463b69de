"""Finding the photographs in a folder."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pareflow.errors import PareflowError
from pareflow.images.decoding import is_photograph

MAX_PHOTOGRAPHS = 200_000  # every run checks each one for changes


def class_folder_of(name: str) -> str | None:
    """`name` is a path within a set of photographs."""
    folder, slash, _ = name.partition("/")
    return folder if slash else None


def find_photographs(folder: Path) -> list[str]:
    """Sorted paths below `folder`, with forward slashes. Hidden files and folders are left out."""
    names = sorted(islice(_walk(folder, "", frozenset()), MAX_PHOTOGRAPHS + 1))
    if not names:
        raise PareflowError(f"{folder} holds no photographs.")
    if len(names) > MAX_PHOTOGRAPHS:
        raise PareflowError(
            f"{folder} holds over {MAX_PHOTOGRAPHS:,} photographs. Point at a part of them."
        )
    return names


def _walk(folder: Path, prefix: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[str]:
    status = folder.stat()
    if (identity := (status.st_dev, status.st_ino)) in ancestors:
        return  # a link to a folder above
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {identity})
            elif is_photograph(Path(entry)):
                yield prefix + entry.name
