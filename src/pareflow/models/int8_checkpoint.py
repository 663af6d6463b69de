"""A checkpoint whose convolutions are stored as int8, and load as `QuantizedIm2ColConv`."""

from dataclasses import dataclass
from pathlib import Path

from pareflow.layers import QuantizedIm2ColConv
from pareflow.models.card import DESCRIPTION, Description
from pareflow.models.checkpoint import named_tensors, read_tensors, rebuild_model, write_model
from pareflow.models.classifier import Classifier
from pareflow.models.trust import trusting

_SCALES = ":scales"


@dataclass(frozen=True)
class _Int8Description(Description, format="int8-checkpoint", file=DESCRIPTION):
    """Its tensors include each int8 weight's scales."""


def save_int8_checkpoint(model: Classifier, folder: Path) -> None:
    module = QuantizedIm2ColConv.throughout(model.module)
    tensors = named_tensors(module)
    for name, layer in module.named_modules(remove_duplicate=False):
        # A subclass may transform its weight before the product, and so keeps it in float.
        if type(layer) is QuantizedIm2ColConv and (weight := f"{name}.weight") in tensors:
            tensors[weight], tensors[weight + _SCALES] = layer.int8_weight()
    write_model(model, tensors, folder, _Int8Description)


def load_int8_checkpoint(folder: Path | str, *, trust: bool = False) -> Classifier:
    """Its outputs are exactly those of the model that was saved, with int8 layers."""
    folder = Path(folder)
    description, tensors = _Int8Description.load(folder), read_tensors(folder)
    for name in [name for name in tensors if name + _SCALES in tensors]:
        tensors[name] = tensors[name] * tensors.pop(name + _SCALES)
    with trusting(trust):
        model = rebuild_model(description, tensors, folder)
    return Classifier(QuantizedIm2ColConv.throughout(model.module), model.card)
