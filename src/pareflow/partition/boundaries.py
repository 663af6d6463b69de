"""The type and shape to declare for a tensor that crosses a cut."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    parser,
    shape_inference,
)

from pareflow.errors import some_of
from pareflow.graph.nodes import Weight, all_within, values_of
from pareflow.partition.graph import Graph
from pareflow.partition.session import Observed

_LARGEST_SHAPE = 256  # a weight with more values than this is of no use to inference


def boundary_types(
    graph: Graph, names: Collection[str], observed: Mapping[str, Observed]
) -> tuple[dict[str, ValueInfoProto], list[str]]:
    """Inferred from the model's inputs, and checked against a run. Those it notes are often stale.

    Also returns notes on the tensors whose rank is in doubt.
    """
    source, declared = graph.model.graph, {name: ValueInfoProto(name=name) for name in names}
    inferred = {v.name: v.type for v in _inferred(graph).value_info if v.name in declared}
    for value in chain(source.value_info, source.output):
        if value.name in declared:  # for its description
            declared[value.name].CopyFrom(value)
    varying, guessed, notes = [], [], []
    for name, value in declared.items():
        kind, seen = inferred.get(name, TypeProto()), observed.get(name)
        value.type.CopyFrom(_reconciled(kind, seen) if seen else kind)
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param.startswith("unk__"):
                dimension.ClearField("dim_param")
        if seen and seen.rank_varies:
            varying.append(name)
        elif _has_rank(value.type) and not _has_rank(kind):
            guessed.append(name)
    if varying:
        notes.append(
            f"The rank of {some_of(varying)} depends on the inputs, so the parts declare none. "
            "ONNX Runtime accepts that, and the ONNX checker does not."
        )
    if guessed:
        notes.append(
            f"ONNX cannot infer the rank of {some_of(guessed)}. The parts declare the rank seen "
            "with these inputs, and leave every dimension free."
        )
    return declared, notes


def as_input(weight: Weight) -> ValueInfoProto:
    values = values_of(weight)
    return helper.make_tensor_value_info(values.name, values.data_type, weight.dims)


def _inferred(graph: Graph) -> GraphProto:
    """On a copy in which each large weight is only an input, so that no data is copied."""
    model = graph.model
    skeleton = ModelProto(
        ir_version=max(model.ir_version, 4),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    skeleton.graph.node.extend(graph.nodes)
    for inner in all_within(skeleton.graph, GraphProto):
        inner.ClearField("value_info")
        for value in (*inner.input, *inner.output):
            if _has_rank(value.type):
                value.type.tensor_type.ClearField("shape")
    skeleton.graph.input.extend(model.graph.input)
    for value in skeleton.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value < 0:  # meant as free, and taken as a number
                dimension.ClearField("dim_value")
    for name, weight in graph.weights.items():
        is_default = model.ir_version >= 4 and name in graph.declared_inputs  # may be overridden
        is_loaded = isinstance(weight, TensorProto) and not weight.external_data
        if is_loaded and math.prod(weight.dims) <= _LARGEST_SHAPE and not is_default:
            skeleton.graph.initializer.append(weight)
        elif name not in graph.declared_inputs:
            skeleton.graph.input.append(as_input(weight))
    with suppress(shape_inference.InferenceError):
        skeleton = shape_inference.infer_shapes(skeleton, data_prop=True)
    return skeleton.graph


def _has_rank(kind: TypeProto) -> bool:
    return bool(kind.tensor_type.HasField("shape"))


def _reconciled(inferred: TypeProto, observed: Observed) -> TypeProto:
    # What ONNX Runtime spells `seq(tensor(float))` is `seq(float[])` to ONNX's parser.
    text = re.sub(r"\w*tensor\((\w+)\)", r"\1[]", observed.type)
    kind: TypeProto = parser.parse_graph(f"graph ({text} value) => () {{}}").input[0].type
    if not kind.HasField("tensor_type") or observed.rank_varies:
        return kind
    # The checker demands a rank, so one that is not known has to be the one that was seen.
    seen = [set(sizes) for sizes in zip(*map(np.shape, observed.values), strict=True)]
    known, shape = inferred.tensor_type.shape.dim, kind.tensor_type.shape
    shape.SetInParent()
    for axis, sizes in enumerate(seen):
        dimension = shape.dim.add()
        if len(known) == len(seen):
            dimension.CopyFrom(known[axis])
        if dimension.HasField("dim_value") and sizes != {dimension.dim_value}:
            dimension.Clear()
    return kind
