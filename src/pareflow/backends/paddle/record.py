"""A Paddle model's files, and `paddle.json`: how it was quantized, and how to run it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pareflow.errors import PareflowError
from pareflow.formats import Stored
from pareflow.images.preprocessing import Preprocessing

INT8, FLOAT = "model.pdmodel", "model.float.pdmodel"


class PaddleFiles(NamedTuple):
    program: Path
    parameters: Path

    @classmethod
    def of(cls, program: Path) -> Self:
        return cls(program, program.with_suffix(".pdiparams"))

    @classmethod
    def at(cls, path: Path) -> Self:
        """From a program, its parameters, or the folder that holds them."""
        if path.is_dir():
            if len(found := sorted(path.glob("*.pdiparams"))) != 1:
                raise PareflowError(f"{path} holds {len(found)} .pdiparams files. Name a .pdmodel.")
            path = found[0]
        return cls.of(path.with_suffix(".pdmodel") if path.suffix == ".pdiparams" else path)


@dataclass(frozen=True)
class PaddleRecord(Stored, format="paddle", file="paddle.json"):
    options: dict[str, Any]
    int8_operators: list[str]  # for `enable_mkldnn_int8`; empty means all
    preprocessing: Preprocessing | None
    photographs: int
    set_aside: int
    loss: float  # estimated, in points, on those set aside
    agreement: float | None
    files: dict[str, str]  # the SHA-256 of each that was written with this record
