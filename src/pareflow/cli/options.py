"""Arguments that several verbs share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pareflow.errors import PareflowError

Output = Annotated[Path, Option("--output", "-o", file_okay=False, help="The folder to write to.")]
Overrides = Annotated[
    str | None, Option(help="Changes to the model's own, in YAML: '{crop: 160, channels: bgr}'.")
]
Shapes = Annotated[
    list[str] | None, Option(help="For an input with free dimensions: NAME=1x3x224x224.")
]


def parse_overrides(preprocessing: str | None) -> dict[str, Any]:
    from pareflow.flow.settings import parse_section
    from pareflow.params.inputs import PreprocessingParams

    return parse_section(PreprocessingParams, preprocessing or {}).model_dump(exclude_none=True)


def parse_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or []:
        if not (match := re.fullmatch(r"(.+)=([1-9]\d*(?:[x,][1-9]\d*)*)", text)):
            raise PareflowError(f"--shape {text} is not of the form NAME=1x3x224x224.")
        shapes[match[1]] = [int(size) for size in re.split("[x,]", match[2])]
    return shapes
