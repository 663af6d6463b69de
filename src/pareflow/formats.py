"""JSON files that carry the name and version of their format, and the hashes that they hold."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pareflow.errors import PareflowError, first_line


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def dumps(self, content: Mapping[str, Any], indent: int | None = 1) -> str:
        header = {"format": f"pareflow.{self.name}", "version": self.version}
        return json.dumps({**header, **content}, indent=indent, allow_nan=False) + "\n"

    def loads(self, text: str | bytes, origin: object) -> dict[str, Any]:
        try:
            content = json.loads(text)
        except ValueError as error:
            raise PareflowError(f"{origin} is damaged: {first_line(error)}.") from error
        if not isinstance(content, dict) or content.pop("format", None) != f"pareflow.{self.name}":
            raise PareflowError(f"{origin} is not a pareflow {self.name} file.")
        if (version := content.pop("version", None)) != self.version:
            raise PareflowError(
                f"{origin} is {self.name} version {version}, and this pareflow reads version "
                f"{self.version}. Upgrade pareflow."
            )
        return content

    def write(self, path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
        path.write_text(self.dumps(content, indent), encoding="utf-8")

    @contextmanager
    def reading(self, path: Path) -> Iterator[dict[str, Any]]:
        """For a file that users handle: a missing or unknown key means that it is damaged."""
        content = self.read(path)
        try:
            yield content
        except (KeyError, TypeError, AttributeError) as error:
            raise PareflowError(f"{path} is damaged: {first_line(error)}.") from None

    def wrote(self, path: Path) -> bool:
        try:
            self.read(path)
        except PareflowError:
            return False
        return True

    def read(self, path: Path) -> dict[str, Any]:
        if not path.is_file():
            raise PareflowError(f"{path} does not exist.")
        return self.loads(path.read_bytes(), path)


def listed_in(record: str, format_: Format) -> Callable[[Path], bool]:
    """For a folder whose record has, under `files`, the hash of each that was written with it."""

    def is_ours(file: Path) -> bool:
        if not format_.wrote(file.with_name(record)):
            return False
        written = format_.read(file.with_name(record)).get("files", {})
        return file.name == record or written.get(file.name) == sha256_of(file)

    return is_ours
