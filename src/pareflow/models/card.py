"""What is known about a model apart from its weights. Reading it needs no torch."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pareflow.formats import Stored
from pareflow.images.preprocessing import Preprocessing

# The files of a checkpoint folder, and of an export.
DESCRIPTION = "model.json"
TENSORS = "model.safetensors"
ONNX = "model.onnx"
ASSUMED_NORMALISATION = (
    "The model does not say how it takes photographs, so it gets ImageNet's mean and std. Set "
    "`mean` and `std` in its preprocessing, to confirm or to change that."
)


@dataclass(frozen=True)
class Card(Stored, format="card"):
    source: str
    preprocessing: Preprocessing
    outputs: int
    class_names: tuple[str, ...] = ()  # empty where they are not known
    random_weights: bool = False
    assumed_normalisation: bool = False  # a function's default, which the user has not confirmed
    task: str = "classification"
    resized: bool = False  # whether the network was adapted to a smaller input than its source's
    own_crop: tuple[int, int] | None = None  # its source's, if the user set another

    INDENT = None

    def with_preprocessing(self, changes: Mapping[str, Any]) -> Self:
        assumed = self.assumed_normalisation and not states_normalisation(changes)
        preprocessing = self.preprocessing.updated(changes)
        return replace(self, preprocessing=preprocessing, assumed_normalisation=assumed)


def states_normalisation(changes: Mapping[str, Any]) -> bool:
    return {"mean", "std"} <= changes.keys()


@dataclass(frozen=True)
class Cost:
    macs: int  # multiply-accumulates of convolutions and matrix products, for one photograph
    params: int


@dataclass(frozen=True)
class Description(Stored, format="checkpoint", file=DESCRIPTION):
    """All but the first two are empty for a model that is stored as an ONNX graph."""

    card: Card
    cost: Cost
    tensors_sha256: str = ""  # so that this file stands for both
    factored: dict[str, Literal["rank", "spatial", "cp"]] = field(default_factory=dict)
    layers: dict[str, dict[str, int | tuple[int, ...]]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # residual blocks
    kept_tokens: float = 1  # at each merge, in a transformer


def why_no_module(checkpoint: Path) -> str | None:
    """A model that came as a file is stored as an ONNX graph, which PyTorch cannot open."""
    if not (checkpoint / ONNX).exists() or (checkpoint / TENSORS).exists():
        return None
    source = Description.load(checkpoint).card.source
    return f"This needs a PyTorch module, and {source} is used as an ONNX graph."


def copy_checkpoint(checkpoint: Path, folder: Path) -> None:
    for name in (DESCRIPTION, ONNX if why_no_module(checkpoint) else TENSORS):
        shutil.copyfile(checkpoint / name, folder / name)
