"""Reading `params.yaml`."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pareflow.errors import PareflowError
from pareflow.explanations import explain
from pareflow.params import Params
from pareflow.yaml_files import read_yaml

PARAMS_FILE = Path("params.yaml")


class Settings(NamedTuple):
    params: Params
    written: dict[str, Any]  # without defaults, as DVC sees it


def child(parent: Any, name: str) -> Any:
    return parent[name] if isinstance(parent, dict) else getattr(parent, name)


def in_workspace(file: Path) -> Path:
    if not file.exists():
        raise PareflowError(
            f"There is no {file} here. Change to a workspace, or make one with `pareflow init`."
        )
    return file


def read_settings(path: Path = PARAMS_FILE) -> Settings:
    written = read_yaml(in_workspace(path)) or {}
    try:
        return Settings(Params.model_validate(written), written)
    except ValidationError as error:
        problems = "\n".join(f"  {line}" for line in explain(error, Params))
        raise PareflowError(f"{path} is not valid:\n{problems}") from None
