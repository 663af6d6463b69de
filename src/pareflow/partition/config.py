"""The `partition` section."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pareflow.errors import PareflowError
from pareflow.partition.plan import SplitPlan, profile_files, read_plan
from pareflow.sections import Section, existing_file, locate


def _plan(path: str) -> str:
    try:
        read_plan(locate(path if path and locate(path).is_dir() else existing_file(path)))
    except PareflowError as error:
        raise ValueError(error) from None
    return path


class PlanConfig(Section):
    file: Annotated[str, AfterValidator(_plan)] = Field(
        description="A YAML plan, or a folder of Glow profiles"
    )
    only_for: str = Field(
        "*",
        description="The plan is skipped unless `model.source` matches this glob. Given one, "
        "it is also skipped for a model that has none of its cuts",
    )

    @model_validator(mode="before")
    @classmethod
    def _a_path_is_enough(cls, value: object) -> object:
        return {"file": value} if isinstance(value, str) else value

    def user_files(self) -> dict[str, Path]:
        profiles = read_plan(path := locate(self.file)).glow
        files = [path, *(profile_files(Path(profiles)) if profiles else ())]
        return {file.name: file for file in files if file.is_file()}

    def is_timed(self) -> bool:
        return read_plan(locate(self.file)).is_timed()


class Tolerances(Section):
    atol: float = Field(1e-6, ge=0, description="Differences above this are counted")
    rtol: float = Field(
        1e-3,
        ge=0,
        description="With the optimiser on, a difference above this share of a tensor's largest "
        "value fails",
    )


class SplitConfig(Tolerances):
    plan: SplitPlan
