"""A Paddle model's files, and `paddle.json`: how it was quantized, and how to run it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pareflow.errors import PareflowError
from pareflow.formats import Format, listed_in

RECORD = "paddle.json"
INT8, FLOAT = "model.pdmodel", "model.float.pdmodel"
_FORMAT = Format("paddle", 1)
was_written_by_us = listed_in(RECORD, _FORMAT)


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
class PaddleRecord:
    options: dict[str, Any]
    int8_operators: list[str]  # for `enable_mkldnn_int8`; empty means all
    preprocessing: dict[str, Any]
    photographs: int
    set_aside: int
    loss: float  # estimated, in points, on those set aside
    agreement: float | None
    files: dict[str, str]  # the SHA-256 of each that was written with this record

    def save(self, folder: Path) -> None:
        _FORMAT.write(folder / RECORD, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with _FORMAT.reading(folder / RECORD) as content:
            return cls(**content)
