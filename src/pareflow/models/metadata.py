"""The card inside an exported ONNX file, so that the file alone says how to feed it."""

from dataclasses import asdict
from pathlib import Path

import onnx

from pareflow.errors import PareflowError
from pareflow.formats import Format
from pareflow.models.card import Card

_KEY = "pareflow"
_FORMAT = Format("card", 1)


def card_metadata(card: Card) -> dict[str, str]:
    return {_KEY: _FORMAT.dumps(asdict(card), indent=None)}


def read_card(file: Path) -> Card:
    for entry in onnx.load(file, load_external_data=False).metadata_props:
        if entry.key == _KEY:
            return Card.from_json(_FORMAT.loads(entry.value, file))
    raise PareflowError(f"{file} was not exported by pareflow, so its preprocessing is not known.")
