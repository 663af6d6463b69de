"""The card inside an exported ONNX file, so that the file alone says how to feed it."""

from dataclasses import asdict
from pathlib import Path

import onnx

from pareflow.errors import PareflowError
from pareflow.formats import Format
from pareflow.models.card import Card

MODULE_PATH = "pkg.torch.onnx.name_scopes"  # the key of a node's metadata
PRODUCER = _KEY = "pareflow"
_FORMAT = Format("card", 1)


def with_card(model: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    """Changes `model`."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, entries | {_KEY: _FORMAT.dumps(asdict(card), indent=None)})
    return model


def has_card(model: onnx.ModelProto) -> bool:
    return any(entry.key == _KEY for entry in model.metadata_props)


def card_in(model: onnx.ModelProto, file: Path) -> Card | None:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    return Card.from_json(_FORMAT.loads(entries[_KEY], file)) if _KEY in entries else None


def read_card(file: Path) -> Card:
    if card := card_in(onnx.load(file, load_external_data=False), file):
        return card
    raise PareflowError(f"{file} was not exported by pareflow, so its preprocessing is not known.")
