"""A plan: where to split. It is YAML, or a folder of Glow profiles."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from pareflow.errors import PareflowError
from pareflow.sections import Section
from pareflow.yaml_files import read_documents

Measure = Literal["latency", "macs", "size"]

_FORMS = "`cuts: [[a], [b, c]]`, `parts: 4`, `parts:` with inputs and outputs, or `glow: FOLDER`"


def _names(written: Any) -> list[str]:
    names = written if isinstance(written, list) else [written]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{names} must be a name or a list of names. Quote any that holds ': '.")
    return list(dict.fromkeys(names))


def _cuts(written: Any) -> list[list[str]]:
    return list(map(_names, written if written and isinstance(written, list) else [written]))


class PartEnds(Section):
    inputs: Annotated[list[str], BeforeValidator(lambda names: _names(names) if names else [])] = (
        Field([])
    )
    outputs: Annotated[list[str], BeforeValidator(_names)]


def _parts(written: Any) -> int | list[PartEnds]:
    if isinstance(written, list) and len(written) > 1:
        try:
            return [PartEnds.parse(part, f"part {n}") for n, part in enumerate(written, 1)]
        except PareflowError as error:
            raise ValueError(error) from None
    if not re.fullmatch(r"\d{1,4}", str(written)) or not 2 <= int(written) <= 1000:
        raise ValueError("give a whole number from 2 to 1,000, or a list of at least two parts.")
    return int(written)


class SplitPlan(Section):
    """It has one of `cuts`, `parts` and `glow`."""

    version: str = "1"
    cuts: Annotated[list[list[str]], BeforeValidator(_cuts)] = Field([])
    parts: Annotated[int | list[PartEnds], PlainValidator(_parts)] = Field([])
    by: Measure = "macs"
    glow: str = ""  # a folder of profiles

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.version != "1":
            raise ValueError("this pareflow reads plans of version 1. Upgrade pareflow.")
        if sum(map(bool, [self.cuts, self.parts, self.glow])) != 1:
            raise ValueError(f"give exactly one of {_FORMS}.")
        if "by" in self.model_fields_set and not isinstance(self.parts, int):
            raise ValueError("`by` goes with a number of parts, as in `parts: 4`.")
        return self

    def is_timed(self) -> bool:
        return self.by == "latency"


def read_plan(path: Path) -> SplitPlan:
    if path.is_dir():
        return SplitPlan(glow=str(path))
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise PareflowError(
            f"{path}: a plan is one of {_FORMS}. Give Glow's profiles as their folder."
        )
    plan = SplitPlan.parse(documents[0], path)
    if plan.glow and not (path.parent / plan.glow).is_dir():
        raise PareflowError(f"{path}: `glow` must name a folder, relative to the plan.")
    return plan.updated(glow=str(path.parent / plan.glow)) if plan.glow else plan


def profile_files(folder: Path) -> list[Path]:
    """In name order, with 10 after 9."""
    files = [f for f in folder.iterdir() if re.fullmatch(r"(?i)[^.].*\.ya?ml", f.name)]
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda digits: digits[0].zfill(20), f.name))
