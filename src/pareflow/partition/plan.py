"""A plan: where to split. It is YAML, or a folder of Glow profiles."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pareflow.errors import PareflowError, did_you_mean
from pareflow.yaml_limits import MAX_BYTES, require_simplicity, require_size

Measure = Literal["latency", "macs", "size"]

_FORMS = "`cuts: [[a], [b, c]]`, `parts: 4`, `parts:` with inputs and outputs, or `glow: FOLDER`"


@dataclass(frozen=True)
class Cuts:
    names: list[list[str]]


@dataclass(frozen=True)
class Explicit:
    parts: list[tuple[list[str], list[str]]]  # inputs and outputs


@dataclass(frozen=True)
class Glow:
    folder: Path


@dataclass(frozen=True)
class Balanced:
    count: int
    by: Measure


Plan = Cuts | Explicit | Glow | Balanced


def read_plan(path: Path) -> Plan:
    if path.is_dir():
        return Glow(path)
    documents = read_documents(path, MAX_BYTES)
    try:
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise ValueError(f"a plan is one of {_FORMS}. Give Glow's profiles as their folder.")
        return _plan(documents[0], path.parent)
    except ValueError as error:
        raise PareflowError(f"{path}: {error}") from None


def plan_files(path: Path) -> list[Path]:
    """Every file that this plan is read from."""
    plan = read_plan(path)
    return [path] * path.is_file() + (profile_files(plan.folder) if isinstance(plan, Glow) else [])


def profile_files(folder: Path) -> list[Path]:
    """In name order, with 10 after 9."""
    files = [f for f in folder.iterdir() if re.fullmatch(r"(?i)[^.].*\.ya?ml", f.name)]
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda digits: digits[0].zfill(20), f.name))


def is_timed(plan: Plan) -> bool:
    return isinstance(plan, Balanced) and plan.by == "latency"


def read_documents(file: Path, max_bytes: int) -> list[Any]:
    """Every value stays text: `007` and `1.10` are names here."""
    require_size(file, max_bytes)
    try:
        require_simplicity(content := file.read_bytes(), file)
        return list(YAML(typ="base").load_all(content))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise PareflowError(f"{file}{place}: {problem}.") from None


def _plan(written: dict[Any, Any], folder: Path) -> Plan:
    _require_keys(written, ["version", "cuts", "parts", "by", "glow"])
    if written.get("version", "1") != "1":
        raise ValueError("this pareflow reads plans of version 1. Upgrade pareflow.")
    if len(forms := written.keys() & {"cuts", "parts", "glow"}) != 1:
        raise ValueError(f"give exactly one of {_FORMS}.")
    (form,) = forms
    value = written[form]
    if form == "parts" and isinstance(value, str):
        return _balanced(value, written.get("by", "macs"))
    if "by" in written:
        raise ValueError("`by` goes with a number of parts, as in `parts: 4`.")
    if form == "glow":
        if not isinstance(value, str) or not (folder / value).is_dir() or not value:
            raise ValueError("`glow` must name a folder, relative to the plan.")
        return Glow(folder / value)
    if form == "cuts":
        cuts: list[Any] = value if isinstance(value, list) else [value]
        return Cuts([_names(cut, f"cut {n}") for n, cut in enumerate(cuts or [[]], 1)])
    if not isinstance(value, list) or len(value) < 2:
        raise ValueError("`parts` is a number, or a list of at least two parts.")
    return Explicit([_part(part, number) for number, part in enumerate(value, 1)])


def _balanced(count: str, by: Any) -> Balanced:
    if not count.isdecimal() or not 2 <= int(count[:9]) <= 1000:
        raise ValueError(f"`parts` is '{count}'. Give a whole number from 2 to 1,000.")
    if by not in get_args(Measure):
        hint = did_you_mean(by, get_args(Measure)) if isinstance(by, str) else ""
        raise ValueError(f"`by` must be latency, macs or size.{hint}")
    return Balanced(int(count), by)


def _part(written: Any, number: int) -> tuple[list[str], list[str]]:
    if not isinstance(written, dict):
        raise ValueError(f"part {number} must have `inputs` and `outputs`.")
    _require_keys(written, ["inputs", "outputs"])
    inputs = written.get("inputs") and _names(written["inputs"], f"part {number}'s `inputs`")
    return inputs or [], _names(written.get("outputs"), f"part {number}'s `outputs`")


def _names(written: Any, what: str) -> list[str]:
    names = written if isinstance(written, list) else [written]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{what} must be a name or a list of names. Quote any that holds ': '.")
    return list(dict.fromkeys(names))


def _require_keys(written: dict[Any, Any], known: list[str]) -> None:
    for key in written:
        if key not in known:
            hint = did_you_mean(key, known) if isinstance(key, str) else ""
            raise ValueError(f"unknown key '{key}'.{hint or f' Choose from: {known}.'}")
