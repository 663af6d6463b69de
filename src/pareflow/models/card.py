"""What is known about a model apart from its weights. Reading it needs no torch."""

import shutil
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
ASSUMED_NORMALISATION = (
    "The model does not say how it takes photographs, so it gets ImageNet's mean and std. Set "
    "`mean` and `std` in its preprocessing, to confirm or to change that."
)


@dataclass(frozen=True)
class Card:
    source: str
    preprocessing: Preprocessing
    outputs: int
    class_names: tuple[str, ...] = ()  # empty where they are not known
    random_weights: bool = False
    assumed_normalisation: bool = False  # a function's default, which the user has not confirmed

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


def why_no_module(checkpoint: Path) -> str | None:
    """A model that came as a file is stored as an ONNX graph, which PyTorch cannot open."""
    if not (checkpoint / ONNX).exists() or (checkpoint / TENSORS).exists():
        return None
    source = Card.of_checkpoint(checkpoint).source
    return f"This needs a PyTorch module, and {source} is used as an ONNX graph."


def copy_checkpoint(checkpoint: Path, folder: Path) -> None:
    for name in (DESCRIPTION, ONNX if why_no_module(checkpoint) else TENSORS):
        shutil.copyfile(checkpoint / name, folder / name)
