"""What a backend asks of its int8 graph. Its `int8.py` has one, under the name `SCHEME`."""

from dataclasses import dataclass
from importlib import import_module
from typing import cast

from pareflow.quantize.rounding import Target


@dataclass(frozen=True)
class Scheme:
    file: str
    target: Target | None = None  # None is the user's choice
    float16_file: str | None = None  # if it takes a float16 graph too


def find_scheme(backend: str) -> Scheme:
    return cast(Scheme, import_module(f"pareflow.backends.{backend}.int8").SCHEME)
