"""docs/parameters.md, from the sections themselves: `python -m pareflow.params.reference`."""

import json
import sys
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from pareflow.params import Params
from pareflow.sections import Section, section_in

_INTRODUCTION = """# Parameters

<!-- Written by `make docs`. Edit the config.py files in src/pareflow/ instead. -->

`params.yaml` is UTF-8 YAML 1.2, and is checked before any work starts. Paths are relative to it.
It may have up to 1 MB, 8 levels, and 10,000 values repeated by aliases. Its `version` is 1.

A key with a default may be left out, but DVC needs every section but `search`, if only as `{}`,
`prune.min_channels`, and every key of `quantize`, `engine` and `partition` but
`quantize.backends`. DVC reads the file
before pareflow can check it, so if DVC cannot parse it, `snakemake -n` gives the better message.

A `NAME` has up to 64 letters, digits and underscores, with spaces or hyphens between them. It
cannot hold a dot, which DVC reads as a path to a key. The first variant with `ratio: 0` is the
baseline; if there is none, the unpruned model appears as `original`.
"""
_PAGES = {
    "model": "models",
    "data": "photographs",
    "search": "search",
    "prune": "pruning",
    "quantize": "quantizing",
    "engine": "engines",
    "paddle": "paddle",
    "partition": "splitting",
    "measure": "measuring",
    "latency": "measuring",
    "training": "training",
    "report": "report",
}


def reference() -> str:
    lines = [_INTRODUCTION]
    for name, field in Params.model_fields.items():
        if section := section_in(field):
            lines += [f"## `{name}`\n\nSee [{_PAGES[name]}.md]({_PAGES[name]}.md).\n"]
            lines += ["| Key | Default | Meaning |", "|---|---|---|", *_rows(section, ""), ""]
    return "\n".join(lines)


def _rows(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        assert field.description, f"{prefix}{name} needs a description"
        unsaid = [
            each for each in _choices(field.annotation) if f"`{each}`" not in field.description
        ]
        choices = ", ".join(f"`{each}`" for each in _choices(field.annotation)) if unsaid else ""
        meaning = f"{field.description}. Choices: {choices}" if choices else field.description
        yield f"| `{prefix}{name}` | {_default(field)} | {meaning} |"
        if inner := section_in(field):
            named = "NAME." if get_origin(field.annotation) is dict else ""
            yield from _rows(inner, f"{prefix}{name}.{named}")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = {} if isinstance(field.default, Section) else field.default
    return f"`{json.dumps(value)}`".replace('"', "")


def _choices(annotation: object) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


if __name__ == "__main__":
    sys.stdout.write(reference())
