"""Reading `params.yaml`, and explaining what is wrong with it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pareflow.errors import PareflowError, nearest
from pareflow.params import Params
from pareflow.sections import Section
from pareflow.yaml_limits import require_simplicity, require_size

PARAMS_FILE = Path("params.yaml")
S = TypeVar("S", bound=Section)

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list, in [brackets]",
    "dict_type": "a section of keys",
    "model_type": "a section of keys",
}


@dataclass(frozen=True)
class Settings:
    params: Params
    written: dict[str, Any]  # without defaults, as DVC sees it

    def lookup(self, key: str) -> Any:
        """The value written at a dotted key. Raises KeyError if there is none."""
        value = self.written
        for name in key.split("."):
            value = value[name]
        return value

    def sections(self, keys: Iterable[str]) -> list[Section]:
        """The validated values of those dotted keys that are whole sections."""
        values = (reduce(child, key.split("."), self.params) for key in keys)
        return [value for value in values if isinstance(value, Section)]


def child(parent: Any, name: str) -> Any:
    return parent[name] if isinstance(parent, dict) else getattr(parent, name)


def read_yaml(path: Path) -> Any:
    """Parse as DVC does: UTF-8 and YAML 1.2, where `1e-3` is a number and `no` is text."""
    try:
        require_size(path)
        return _parse(path.read_text(encoding="utf-8"), path)
    except FileNotFoundError:
        raise PareflowError(
            f"There is no {path} here. Change to a workspace, or make one with `pareflow init`."
        ) from None
    except UnicodeDecodeError:
        raise PareflowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise PareflowError(f"{path}{place}: {getattr(error, 'problem', error)}.") from None


def _parse(text: str, origin: object) -> Any:
    require_simplicity(text, origin)
    return YAML(typ="safe").load(text)


def read_settings(path: Path = PARAMS_FILE) -> Settings:
    written = read_yaml(path) or {}
    try:
        return Settings(Params.model_validate(written), written)
    except ValidationError as error:
        problems = "\n".join(f"  {line}" for line in _explain(error, Params))
        raise PareflowError(f"{path} is not valid:\n{problems}") from None


def parse_section(section: type[S], values: str | dict[str, Any]) -> S:
    """A part of `params.yaml` from the command line: YAML text, or values."""
    try:
        return section.model_validate(
            _parse(values, "The value") if isinstance(values, str) else values
        )
    except YAMLError:
        raise PareflowError(f"'{values}' is not YAML of the form '{{key: value}}'.") from None
    except ValidationError as error:
        raise PareflowError(" ".join(_explain(error, section))) from None


def _explain(error: ValidationError, root: type[BaseModel]) -> list[str]:
    """A line per faulty key, with the nearest valid choice."""
    lines: dict[str, str] = {}
    misspelt = set()
    # Unknown keys go first, since a misspelt key is also reported as a missing one.
    for details in sorted(error.errors(), key=lambda details: details["type"] != "extra_forbidden"):
        path, section = _resolve(details, root)
        key = ".".join(path)
        if details["type"] == "extra_forbidden":
            meant = nearest(path[-1], section.model_fields)
            misspelt.add(".".join([*path[:-1], meant or ""]))
            lines[key] = f"unknown key. {_offer(meant, list(section.model_fields))}"
        elif key not in misspelt and (key not in lines or "_type" not in details["type"]):
            # A value with alternative forms fails once per form; keep the one it was meant as.
            lines[key] = _describe(details)
    return [f"{key}: {problem}" if key else problem for key, problem in lines.items()]


def _resolve(details: ErrorDetails, section: type[BaseModel]) -> tuple[list[str], type[BaseModel]]:
    """The keys in a pydantic location, less its list indices and tags, and the last section."""
    path: list[str] = []
    parts = [str(part) for part in details["loc"]]
    while parts and parts[0] in section.model_fields:
        annotation = section.model_fields[parts[0]].annotation
        path.append(parts.pop(0))
        candidates = (annotation, *get_args(annotation))
        inner = [c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)]
        if not inner:
            break
        section = inner[0]
        if getattr(annotation, "__origin__", None) is dict and parts:
            path.append(parts.pop(0))
    return (path + parts[:1] if details["type"] == "extra_forbidden" else path), section


def _offer(meant: str | None, choices: Sequence[str]) -> str:
    return f"Did you mean '{meant}'?" if meant else f"Choose from: {', '.join(choices)}."


def _describe(details: ErrorDetails) -> str:
    kind, value, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "missing":
        return "is missing."
    if kind == "value_error":
        return str(context["error"])
    given = json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)
    if kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{given} is not a choice. {_offer(nearest(str(value), choices), choices)}"
    if kind in ("greater_than_equal", "less_than_equal"):
        side, bound = ("small", context["ge"]) if "ge" in context else ("large", context["le"])
        return f"{given} is too {side}. The nearest valid value is {bound:g}."
    if kind == "too_short" and not value:
        return "is empty. Give at least one."
    if kind in _EXPECTED:
        return f"{given} is not {_EXPECTED[kind]}.{_convert(kind, value)}"
    return f"{given} is not valid. {details['msg']}."


def _convert(kind: str, value: object) -> str:
    """Suggest the value of the right type that `value` stands for, if there is one."""
    if not isinstance(value, str | int | float):
        return ""
    if kind == "list_type":
        return f" Did you mean [{value}]?"
    if kind == "string_type":
        return f' Did you mean "{value}", in quotes?'
    try:
        text = str(value)
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        meant = {"int_type": round(number), "float_type": number}[kind]
    except (ValueError, OverflowError, KeyError):
        return ""
    return f" Did you mean {meant:g}?"
