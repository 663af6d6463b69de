"""Arguments that several verbs share, and a verb's options from its config."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from ruamel.yaml.error import YAMLError
from typer import Option

from pareflow.errors import PareflowError, explaining
from pareflow.images.config import PreprocessingConfig
from pareflow.sections import Section, section_in
from pareflow.yaml_files import parse_yaml

Output = Annotated[Path, Option("--output", "-o", file_okay=False, help="The folder to write to.")]
Overrides = Annotated[
    str | None, Option(help="Changes to the model's own, in YAML: '{crop: 160, channels: bgr}'.")
]
ShapeOptions = Annotated[
    list[str] | None, Option(help="For an input with free dimensions: NAME=1x3x224x224.")
]


Images = Annotated[
    Path | None, Option(exists=True, file_okay=False, help="Photographs; no labels needed.")
]
MaxImages = Annotated[int, Option(min=2, help="The most photographs to draw.")]
Classes = Annotated[str | None, Option(help="A file of class names, in the order of the outputs.")]
TaskName = Annotated[str | None, Option(help="What the outputs mean: classification.")]
Verb = Callable[..., None]


def configured(*leave: str, **flags: str) -> Callable[[Verb], Verb]:
    """Turns a verb's `config` argument into an option for each of its keys, less those to `leave`.

    `flags` names an option otherwise than its key.
    """

    def decorate(verb: Verb) -> Verb:
        parameters = dict(inspect.signature(verb).parameters)
        section: type[Section] = parameters.pop("config").annotation
        fields = {name: each for name, each in section.model_fields.items() if name not in leave}

        def run(**given: Any) -> None:
            values = {name: given.pop(name) for name in fields}
            chosen = {
                name: _parsed(fields[name], value)
                for name, value in values.items()
                if value not in (fields[name].default, [])
            }
            verb(config=section.parse(chosen), **given)

        added = [_option(name, field, flags.get(name)) for name, field in fields.items()]
        run.__signature__ = inspect.Signature([*parameters.values(), *added])  # type: ignore[attr-defined]
        run.__name__, run.__doc__ = verb.__name__, verb.__doc__
        return run

    return decorate


def _parsed(field: FieldInfo, value: Any) -> Any:
    if inner := section_in(field):
        return inner.parse(value)
    if not _takes_yaml(field):
        return value
    with explaining(f"'{value}' is not YAML", kind=YAMLError):
        return parse_yaml(value, "The value")


def _takes_yaml(field: FieldInfo) -> bool:
    """A section does, and a key whose value has several forms."""
    is_union = get_origin(field.annotation) in (Union, UnionType)
    forms = set(get_args(field.annotation)) - {NoneType}
    return section_in(field) is not None or (is_union and len(forms) > 1)


def _option(name: str, field: FieldInfo, flag: str | None) -> inspect.Parameter:
    kind = str | None if _takes_yaml(field) else _unconstrained(field.annotation)
    option = Option(*[flag] if flag else [], help=f"{field.description}.")
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[kind, option],
    )


def _unconstrained(kind: Any) -> Any:
    """The type that Typer is to read. The config then checks its limits, and its choices."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is list:
        return list[str if get_origin(inner[0]) is Literal else _unconstrained(inner[0])]  # type: ignore[misc]
    return kind if origin in (None, Literal) else _unconstrained(inner[0])


def require_task(name: str | None) -> None:
    from pareflow.tasks import TASKS

    if name is not None and name not in TASKS:
        raise PareflowError(f"There is no task '{name}'. Choose from: {', '.join(TASKS)}.")


def parse_overrides(preprocessing: str | None) -> dict[str, Any]:
    return PreprocessingConfig.parse(preprocessing or {}).model_dump(exclude_none=True)


def parse_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or []:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d*(?:[x,][1-9]\d*)*)", text)):
            raise PareflowError(f"--shape {text} is not of the form NAME=1x3x224x224.")
        shapes[match[1]] = [int(size) for size in re.split("[x,]", match[2])]
    return shapes
