"""Making anyone's ONNX classifier fit the pipeline: a free batch size, flat scores, and a card."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pareflow.errors import PareflowError, some_of
from pareflow.graph.difference import difference
from pareflow.graph.feed import Feed
from pareflow.graph.nodes import attribute, precision_of
from pareflow.graph.sessions import open_session, run_session
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.synthetic import made_up
from pareflow.models.card import Card, states_normalisation
from pareflow.models.matching import TOLERANCE
from pareflow.models.metadata import card_in, with_card


def adopt(model: ModelProto, file: Path, changes: Mapping[str, Any]) -> ModelProto:
    """`changes` is to the preprocessing of its card. Without one, it gives the normalisation."""
    feed, card = Feed.of(model), card_in(model, file)
    if (precision := precision_of(model.graph)) != "fp32" or feed.dtype != np.float32:
        kind = feed.dtype if precision == "fp32" else precision
        raise PareflowError(f"{file} works in {kind}. Give the float32 model.")
    if len(model.graph.output) != 1:
        names = some_of([output.name for output in model.graph.output])
        raise PareflowError(f"{file} gives {names}. A classifier has one output: the scores.")
    card = card and card.with_preprocessing(changes)
    preprocessing = (
        card.preprocessing if card else stated_preprocessing(file, feed, changes or None)
    )
    images = made_up((feed.batch + 2, *preprocessing.shape), preprocessing=preprocessing)
    scores = np.concatenate([x for (x,) in feed.run(open_session(model, 0), images, trimmed=True)])
    if len(scores) != len(images) or sum(size > 1 for size in scores.shape[1:]) != 1:
        raise PareflowError(
            f"{file} gives {list(scores.shape)} for {len(images)} photographs. A classifier gives "
            "[photographs, classes], with at least two classes."
        )
    scores = scores.reshape(len(images), -1)
    fitted = _with_free_batch(model, feed, preprocessing, scores.shape[1])
    try:
        together = run_session(open_session(fitted, 0), {feed.name: images})
        apart = difference([scores], together)
    except PareflowError:
        apart = None
    if not apart or apart.nans or apart.relative > TOLERANCE:
        raise PareflowError(
            f"{file} works only at batch size {feed.batch}, or gives NaN. Export it with a free "
            "batch size."
        )
    card = card or Card("", preprocessing, scores.shape[1])
    return with_card(fitted, replace(card, source=file.name))


def stated_preprocessing(
    model: Path, feed: Feed, changes: Mapping[str, Any] | None
) -> Preprocessing:
    """For a model with no card. An empty `changes`, unlike none, asks for ImageNet's values."""
    if changes != {} and not states_normalisation(changes or {}):
        raise PareflowError(  # a guess would give a model that runs, and is wrong
            f"{model} does not say how it takes photographs, so give `mean` and `std` in its "
            "preprocessing (--preprocessing, or `model.preprocessing`). ImageNet's are "
            "{mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}, and pixels from 0 to 255 "
            "are {mean: [0], std: [0.003921569]}."
        )
    layout = {"channels_last": feed.channels_last, "channels": "grey" if feed.grey else "rgb"}
    size = {"crop": feed.size} if all(feed.size) else {}
    return Preprocessing().updated({**layout, **size, **(changes or {})})


def _with_free_batch(
    model: ModelProto, feed: Feed, preprocessing: Preprocessing, classes: int
) -> ModelProto:
    model = deepcopy(model)
    graph, scores = model.graph, model.graph.output[0]
    if feed.dimensions[0]:
        del graph.value_info[:]
        _free_reshapes(model, feed.batch)
    name = scores.name
    if len(scores.type.tensor_type.shape.dim) != 2:  # such as [batch, classes, 1, 1]
        name = f"{scores.name}:flat"
        graph.node.append(helper.make_node("Flatten", [scores.name], [name], name))
    declared, kind = helper.make_tensor_value_info, TensorProto.FLOAT
    graph.input[0].CopyFrom(declared(feed.name, kind, ["batch", *preprocessing.shape]))
    scores.CopyFrom(declared(name, kind, ["batch", classes]))
    return model


def _free_reshapes(model: ModelProto, batch: int) -> None:
    """An export at one batch size has it in each Reshape. There, 0 means the input's own."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and (value := attribute(node, "value", None)):
            constants[node.output[0]] = value
        elif node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).tolist()
            if shape[:1] == [batch]:
                node.input[1] = f"{node.output[0]}:shape"
                freed = np.array([0, *shape[1:]], np.int64)
                graph.initializer.append(numpy_helper.from_array(freed, node.input[1]))
                del node.attribute[:]  # allowzero
