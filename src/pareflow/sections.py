"""The base of every config, which serves YAML, the command line and Python, and common values."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from ruamel.yaml.error import YAMLError

from pareflow.errors import PareflowError, did_you_mean
from pareflow.explanations import explain
from pareflow.yaml_files import parse_yaml

T = TypeVar("T")


class Section(BaseModel):
    """Each key's description is its line in docs/parameters.md, and its help in a verb."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: str | dict[str, Any], origin: object = None) -> Self:
        """From a user's values or YAML text, with an error that says how to mend them."""
        try:
            return cls.model_validate(
                parse_yaml(values, "The value") if isinstance(values, str) else values
            )
        except YAMLError:
            raise PareflowError(f"'{values}' is not YAML of the form '{{key: value}}'.") from None
        except ValidationError as error:
            problems = " ".join(explain(error, cls))
            raise PareflowError(f"{origin}: {problems}" if origin else problems) from None

    @classmethod
    def of(cls, section: object, **others: Any) -> Self:
        """From the same keys of a wider section, apart from `others`."""
        names = cls.model_fields.keys() - others.keys()
        return cast(Self, cls.model_construct(**{n: getattr(section, n) for n in names}, **others))

    def updated(self, **changes: Any) -> Self:
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    def user_files(self) -> dict[str, Path]:
        """The files and folders that this section names, by key. Their content is an input."""
        return {}

    def is_off(self) -> bool:
        """Whether these values leave its step nothing to do."""
        return False

    def is_timed(self) -> bool:
        """Whether these values make a step choose by measured time, which binds it to the host."""
        return False

    def wants_gpu(self) -> bool:
        """Whether these values make a step gain from one."""
        return False


def section_in(field: FieldInfo) -> type[Section] | None:
    kinds: tuple[Any, ...] = field.annotation, *get_args(field.annotation)
    return next((k for k in kinds if type(k) is type(Section) and issubclass(k, Section)), None)


def real_workspace() -> Path:
    """A queued experiment runs in a copy of it, which lacks whatever git does not track."""
    return Path(os.environ.get("DVC_ROOT", "."))


def locate(path: str) -> Path:
    """Where a path in `params.yaml` points.

    A folder is always taken from the real workspace, as git may track only a part of it.
    """
    here = Path(path).expanduser()
    return here if here.is_file() else real_workspace() / here


def neighbours(path: str) -> list[str]:
    parent = Path(path).parent
    return [str(parent / entry.name) for entry in locate(str(parent)).glob("*")]


def existing_file(path: str) -> str:
    if not locate(path).is_file():
        raise ValueError(f"there is no file '{path}'.{did_you_mean(path, neighbours(path))}")
    return path


def _distinct(values: list[T]) -> list[T]:
    if len(set(values)) < len(values):
        raise ValueError(f"lists a value twice. Use {list(dict.fromkeys(values))}.")
    return values


def _name(name: str) -> str:
    # The name becomes a folder, a DVC stage, a dotted parameter key and a word in a command.
    if not re.fullmatch(r"\w([\w -]{0,62}\w)?", name):
        usable = re.sub(r"[^\w -]", "_", name)[:64].strip(" -") or "variant"
        raise ValueError(
            "a name has up to 64 letters, digits and underscores, with spaces or hyphens between "
            f"them. Use '{usable}'."
        )
    return name


Distinct = Annotated[list[T], AfterValidator(_distinct)]
Some = Annotated[list[T], Field(min_length=1), AfterValidator(_distinct)]
Name = Annotated[str, AfterValidator(_name)]
File = Annotated[str, AfterValidator(existing_file)]
Count = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]
Threads = Annotated[int, Field(ge=1, le=1024)]
Seed = Annotated[int, Field(ge=0, le=2**32)]
Points = Annotated[float, Field(ge=0, le=100)]
Device = Literal["auto", "cpu", "cuda"]
Side = Annotated[int, Field(ge=1, le=8192)]
Size = Side | Annotated[list[Side], Field(min_length=2, max_length=2)]
