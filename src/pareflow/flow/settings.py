"""Reading `params.yaml`."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from ruamel.yaml.error import YAMLError

from pareflow.errors import PareflowError
from pareflow.explanations import explain
from pareflow.params import Params
from pareflow.yaml_limits import parse_yaml, require_size

PARAMS_FILE = Path("params.yaml")


class Settings(NamedTuple):
    params: Params
    written: dict[str, Any]  # without defaults, as DVC sees it


def child(parent: Any, name: str) -> Any:
    return parent[name] if isinstance(parent, dict) else getattr(parent, name)


def read_yaml(path: Path) -> Any:
    """Parse as DVC does: UTF-8 and YAML 1.2, where `1e-3` is a number and `no` is text."""
    try:
        require_size(path)
        return parse_yaml(path.read_text(encoding="utf-8"), path)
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


def read_settings(path: Path = PARAMS_FILE) -> Settings:
    written = read_yaml(path) or {}
    try:
        return Settings(Params.model_validate(written), written)
    except ValidationError as error:
        problems = "\n".join(f"  {line}" for line in explain(error, Params))
        raise PareflowError(f"{path} is not valid:\n{problems}") from None
