"""JSON files that carry the name and version of their format, and the hashes that they hold."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pareflow.errors import PareflowError, explaining

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def sha256_of(file: Path) -> str:
    return hash_of(file, "sha256")


def hash_of(file: Path, algorithm: str) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


class Stored:
    """A dataclass that is kept as JSON, and that pydantic checks as it is read.

    A key that is added to a format needs a default. Any other change needs a new `version`, and
    `upgraded` to read the earlier ones.
    """

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]
    FILE: ClassVar[str]  # its name in a folder
    INDENT: ClassVar[int | None] = 1
    __pydantic_config__ = ConfigDict(extra="forbid")

    def __init_subclass__(cls, format: str, file: str = "", version: int = 1) -> None:
        cls.FORMAT, cls.FILE, cls.VERSION = format, file, version

    @classmethod
    def upgraded(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        """The next version's content."""
        raise NotImplementedError

    def content(self) -> dict[str, Any]:
        return dict(_adapter(type(self)).dump_python(self, warnings=False))

    def dumps(self) -> str:
        content = {"format": f"pareflow.{self.FORMAT}", "version": self.VERSION, **self.content()}
        return (
            json.dumps(content, indent=self.INDENT, allow_nan=False, default=Path.as_posix) + "\n"
        )

    @classmethod
    def loads(cls, text: str | bytes, origin: object, **unstored: object) -> Self:
        with explaining(f"{origin} is damaged", kind=ValueError):
            content = json.loads(text)
        if not isinstance(content, dict) or content.pop("format", None) != f"pareflow.{cls.FORMAT}":
            raise PareflowError(f"{origin} is not a pareflow {cls.FORMAT} file.")
        if (version := content.pop("version", None)) not in range(1, cls.VERSION + 1):
            raise PareflowError(
                f"{origin} is {cls.FORMAT} version {version}, and this pareflow reads version "
                f"{cls.VERSION}. Upgrade pareflow."
            )
        for earlier in range(version, cls.VERSION):
            content = cls.upgraded(content, earlier)
        try:
            return _adapter(cls).validate_python(content | unstored)  # type: ignore[no-any-return]
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise PareflowError(f"{origin} is damaged at '{key}': {fault['msg']}.") from None

    def write(self, file: Path) -> None:
        file.write_text(self.dumps(), encoding="utf-8")

    @classmethod
    def read(cls, file: Path, **unstored: object) -> Self:
        if not file.is_file():
            raise PareflowError(f"{file} does not exist.")
        return cls.loads(file.read_bytes(), file, **unstored)

    def save(self, folder: Path) -> None:
        self.write(folder / self.FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.read(folder / cls.FILE)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """None where there is no whole one."""
        try:
            return cls.load(folder)
        except PareflowError:
            return None

    @classmethod
    def accounts_for(cls, file: Path) -> bool:
        """Whether `file` is such a record, or the one beside it has its hash under `files`."""
        if (record := cls.find(file.parent)) is None:
            return False
        hashes = getattr(record, "files", {})
        return file.name == cls.FILE or hashes.get(file.name) == sha256_of(file)
