"""What the exporters of all frameworks share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import onnx_ir as ir
import onnxscript.optimizer
from onnx import ModelProto

from pareflow.errors import PareflowError
from pareflow.graph.opsets import portable
from pareflow.models.metadata import MODULE_PATH, PRODUCER

OPSET = 18  # the earliest that PyTorch exports
InputShapes = Sequence[int | None] | Sequence[Sequence[int | None]]


def as_shapes(given: InputShapes) -> list[list[Any]]:
    """From one shape or a list of them. Only the first size of each may be left open."""
    several = isinstance(given, Sequence) and all(isinstance(each, Sequence) for each in given)
    shapes: Any = given if several and given else [given]
    for shape in shapes:
        is_sized = isinstance(shape, Sequence) and len(shape) > 0
        if not is_sized or not all(isinstance(n, Integral) and int(n) > 0 for n in shape[1:]):
            raise PareflowError(f"{shape!r} is not a shape such as (1, 3, 224, 224).")
    return [list(shape) for shape in shapes]


def default_names(kind: str, count: int) -> list[str]:
    return [kind] if count == 1 else [f"{kind}_{index}" for index in range(count)]


def tidied(model: ir.Model) -> ModelProto:
    """With constants and BatchNorm folded, and no stack traces, which hold the user's paths."""
    onnxscript.optimizer.optimize(model)
    for graph in model.graphs():
        graph.metadata_props.clear()
        for node in graph:
            node.doc_string = None
            for key in node.metadata_props.keys() - {MODULE_PATH}:
                del node.metadata_props[key]
    model.producer_name, model.producer_version = PRODUCER, None
    return portable(ir.to_proto(model))
