"""A model that comes as an ONNX, Keras or fastai file. From here on it is only an ONNX graph."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, external_data_helper
from onnx.inliner import inline_local_functions

from pareflow.errors import PareflowError, some_of
from pareflow.graph.files import made_whole, read_onnx, write_onnx
from pareflow.graph.macs import macs_by_node
from pareflow.images.preprocessing import as_pair
from pareflow.models.card import ONNX, Cost, Description
from pareflow.models.files import companions, framework_of, require_file
from pareflow.models.import_onnx import adopt
from pareflow.models.metadata import card_in


def import_model(
    file: Path, changes: Mapping[str, Any], *, trust: bool, needs_card: bool = True
) -> ModelProto:
    """Without `needs_card`, a Keras model whose preprocessing is not given is only converted."""
    framework = framework_of(str(require_file(file)))
    if framework == "fastai":
        from pareflow.models.export import exported
        from pareflow.models.from_fastai import load_fastai

        return exported(load_fastai(file, changes, trust=trust))
    if framework == "onnx":
        return adopt(_read_with_its_data(file), file, changes)

    from pareflow.models.from_keras import keras_to_onnx, load_keras

    model, shape = load_keras(file, trust=trust), None
    declared = model.inputs[0].shape if getattr(model, "inputs", None) else (None, None, None, 3)
    if "crop" in changes and None in declared[1:]:
        sides = iter(as_pair(changes["crop"]))
        shape = (1, *(size or next(sides, 3) for size in declared[1:]))
    converted = keras_to_onnx(model, shape)
    return adopt(converted, file, changes) if changes or needs_card else converted


def save_imported(model: ModelProto, folder: Path) -> None:
    """As a checkpoint whose weights are in `model.onnx`."""
    card = card_in(model, write_onnx(model, folder / ONNX))
    assert card
    macs = macs_by_node(
        inline_local_functions(model), np.zeros(card.preprocessing.shape, np.float32)
    )
    weights = [t for t in model.graph.initializer if t.data_type == t.FLOAT]
    cost = Cost(sum(macs.values()), sum(math.prod(tensor.dims) for tensor in weights))
    Description(card, cost).save(folder)


def _read_with_its_data(file: Path) -> ModelProto:
    model = read_onnx(file)
    stored = filter(external_data_helper.uses_external_data, model.graph.initializer)
    places = {file.parent / external_data_helper.ExternalDataInfo(t).location for t in stored}
    if unwatched := sorted(str(place) for place in places - {*companions(file)} if place.exists()):
        raise PareflowError(
            f"Changes to {some_of(unwatched)} would go unnoticed. Save {file} as one file, or with "
            f"its weights in {file.name}.data."
        )
    return made_whole(model, file)
