"""Reading YAML. What would take long to read is refused before any of it is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from pareflow.errors import PareflowError

_MAX_BYTES = 2**20
_MAX_DEPTH, _MAX_REPEATED = 8, 10_000


def parse_yaml(text: str, origin: object) -> Any:
    _require_simplicity(text, origin)
    return YAML(typ="safe").load(text)


def read_yaml(file: Path) -> Any:
    """As DVC does: UTF-8 and YAML 1.2, where `1e-3` is a number and `no` is text."""
    with _content_of(file, _MAX_BYTES) as content:
        return YAML(typ="safe").load(content.decode())


def read_documents(file: Path, max_bytes: int = _MAX_BYTES) -> list[Any]:
    """Every value stays text: `007` and `1.10` are names here."""
    with _content_of(file, max_bytes) as content:
        return list(YAML(typ="base").load_all(content))


def require_size(file: Path, max_bytes: int = _MAX_BYTES) -> None:
    if file.stat().st_size > max_bytes:
        raise PareflowError(f"{file} is over {max_bytes // 2**20} MB, which is the limit.")


@contextmanager
def _content_of(file: Path, max_bytes: int) -> Iterator[bytes]:
    """A fault in parsing it is reported by its line."""
    require_size(file, max_bytes)
    try:
        _require_simplicity(content := file.read_bytes(), file)
        yield content
    except (ReaderError, UnicodeDecodeError) as error:
        problem = f"is not UTF-8 text ({error.reason})"
        raise PareflowError(f"{file} {problem}. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PareflowError(f"{file}{place}: {error.problem}.") from None


def _require_simplicity(content: str | bytes, origin: object) -> None:
    """A few aliases of aliases can stand for billions of values, so count what each stands for."""
    values, repeated = 0.0, 0.0
    opened: list[tuple[str | None, float]] = []
    sizes: dict[str | None, float] = {}
    for event in YAML(typ="base").parse(content):
        if isinstance(event, events.AliasEvent):
            size = sizes.get(event.anchor, 1)
            values, repeated = values + size, repeated + size
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = float("inf")  # an alias inside it would never end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            values += 1
            sizes[anchor] = values - before
        elif isinstance(event, events.ScalarEvent):
            values += 1
        if len(opened) > _MAX_DEPTH or repeated > _MAX_REPEATED:
            raise PareflowError(
                f"{origin} passes the limit of {_MAX_DEPTH} levels, or of {_MAX_REPEATED:,} values "
                "repeated by aliases."
            )
