"""What is wrong with some parameters, in the user's terms."""

import json
from collections.abc import Sequence
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pareflow.errors import nearest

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


def explain(error: ValidationError, root: type[BaseModel]) -> list[str]:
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
