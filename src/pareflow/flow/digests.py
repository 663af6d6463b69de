"""Content hashes of files, remembered between runs so that an idle run reads no artifact."""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pareflow.flow.pipeline import STATE
from pareflow.formats import sha256_of

# A file can change again within its timestamp's resolution, so recent ones are not remembered.
_SETTLED_NS = 2 * 10**9
_NOTES = ""  # a key that is no file's name


def combined(digests: Mapping[str, object]) -> str:
    """One hash for a set of named files, or other values."""
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def write_whole(path: Path, text: str) -> None:
    """Write so that a reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def read_memo(path: Path) -> dict[str, Any]:
    """A JSON file that only saves time, so that a missing or damaged one is empty."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


class Digests:
    """Call with a file for its SHA-256, or for `unreadable` if it cannot be opened."""

    def __init__(self, memo: Path = STATE / "digests.json") -> None:
        self._memo = memo
        self._known = read_memo(memo)
        self._used: dict[str, Any] = {}
        self._assumed: dict[Path, str] = {}
        self.notes: dict[str, Any] = self._known.pop(_NOTES, {})  # saved along with the hashes

    def __call__(self, file: Path) -> str:
        try:
            return self._assumed.get(file) or self._digest(file)
        except (FileNotFoundError, PermissionError):
            return "unreadable"

    def assume(self, texts: Mapping[Path, str]) -> None:
        """Answer as if these files had been written, which a dry run must not do."""
        self._assumed |= {file: hashlib.sha256(t.encode()).hexdigest() for file, t in texts.items()}

    def _digest(self, file: Path) -> str:
        status = file.stat()
        # Unlike mtime, ctime cannot be set back, so `cp -p` and `touch -r` hide nothing.
        identity = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        *known_identity, digest = self._known.get(str(file), [""])
        if known_identity != identity:
            if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
                return sha256_of(file)
            digest = sha256_of(file)
        self._known[str(file)] = self._used[str(file)] = [*identity, digest]
        return str(digest)

    def of_folder(self, folder: Path) -> dict[str, str]:
        files = {path for path in folder.rglob("*") if path.is_file()}
        files.update(file for file in self._assumed if folder in file.parents)
        return {file.relative_to(folder).as_posix(): self(file) for file in sorted(files)}

    def of_path(self, path: Path) -> str:
        """One hash, of a file or of a folder."""
        is_file = path in self._assumed or path.is_file()
        return self(path) if is_file else combined(self.of_folder(path))

    def save(self) -> None:
        """Remember the files that were asked about, and forget the rest."""
        write_whole(self._memo, json.dumps(self._used | {_NOTES: self.notes}))
