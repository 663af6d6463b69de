"""How the verbs prepare photographs for a model that need not be pareflow's."""

import logging
from pathlib import Path

from pareflow.cli.options import parse_overrides
from pareflow.graph.feed import Feed
from pareflow.graph.files import read_onnx
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.card import ASSUMED_NORMALISATION, states_normalisation
from pareflow.models.import_onnx import stated_preprocessing
from pareflow.models.metadata import card_in

logger = logging.getLogger(__name__)


def preprocessing_of(
    onnx: Path, text: str | None, known: Preprocessing | None = None
) -> Preprocessing:
    """`text` is the user's changes to `known`, or else to that of the model's card."""
    model, changes = read_onnx(onnx), parse_overrides(text) if text else None
    feed, card = Feed.of(model), card_in(model, onnx)
    if card and card.assumed_normalisation and not states_normalisation(changes or {}):
        logger.warning("%s", ASSUMED_NORMALISATION)
    if known := known or (card.preprocessing if card else None):
        return known.updated(changes or {})
    return stated_preprocessing(onnx, feed, changes)
