"""The card inside an exported ONNX file, so that the file alone says how to feed it."""

from pathlib import Path

import onnx

from pareflow.errors import PareflowError
from pareflow.graph.files import read_onnx
from pareflow.models.card import ONNX, Card, Description

MODULE_PATH = "pkg.torch.onnx.name_scopes"  # the key of a node's metadata
PRODUCER = _KEY = "pareflow"


def with_card(model: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    """Changes `model`."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, entries | {_KEY: card.dumps()})
    return model


def card_in(model: onnx.ModelProto, file: object) -> Card | None:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    return Card.loads(entries[_KEY], file) if _KEY in entries else None


def read_card(file: Path) -> Card:
    if card := card_in(onnx.load(file, load_external_data=False), file):
        return card
    raise PareflowError(f"{file} was not exported by pareflow, so its preprocessing is not known.")


def is_our_model(file: Path) -> bool:
    """Whether pareflow wrote this export, or this file of a checkpoint."""
    if file.name != ONNX:
        return Description.find(file.parent) is not None
    try:
        model = read_onnx(file)
    except PareflowError:
        return False
    return model.producer_name == PRODUCER or any(e.key == _KEY for e in model.metadata_props)
