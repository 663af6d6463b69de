"""Refusing YAML that would take long to read, before any of it is built."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events

from pareflow.errors import PareflowError

MAX_BYTES = 2**20
_MAX_DEPTH, _MAX_REPEATED = 8, 10_000


def require_size(file: Path, max_bytes: int = MAX_BYTES) -> None:
    if file.stat().st_size > max_bytes:
        raise PareflowError(f"{file} is over {max_bytes // 2**20} MB, which is the limit.")


def require_simplicity(content: str | bytes, origin: object) -> None:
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


def parse_yaml(text: str, origin: object) -> Any:
    require_simplicity(text, origin)
    return YAML(typ="safe").load(text)
