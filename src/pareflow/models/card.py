"""What is known about a model apart from its weights. Reading it needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pareflow.formats import Format
from pareflow.images.preprocessing import Preprocessing

# The files of a checkpoint folder, and of an export.
DESCRIPTION = "model.json"
TENSORS = "model.safetensors"
ONNX = "model.onnx"
INT8_ONNX = "model.int8.onnx"
CHECKPOINT = Format("checkpoint", 1)


@dataclass(frozen=True)
class Card:
    source: str
    preprocessing: Preprocessing
    outputs: int
    class_names: tuple[str, ...] = ()  # empty where they are not known
    random_weights: bool = False

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        parsed = {
            "preprocessing": Preprocessing().updated(values["preprocessing"]),
            "class_names": tuple(values["class_names"]),
        }
        return cls(**{**values, **parsed})

    @classmethod
    def of_checkpoint(cls, folder: Path) -> Self:
        return cls.from_json(CHECKPOINT.read(folder / DESCRIPTION)["card"])


@dataclass(frozen=True)
class Cost:
    macs: int  # multiply-accumulates of convolutions and matrix products, for one photograph
    params: int

    @classmethod
    def of_checkpoint(cls, folder: Path) -> Self:
        return cls(**CHECKPOINT.read(folder / DESCRIPTION)["cost"])
