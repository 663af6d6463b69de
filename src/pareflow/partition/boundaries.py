"""The type and shape to declare for a tensor that crosses a cut."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper, shape_inference

from pareflow.graph.nodes import all_nodes, subgraphs
from pareflow.partition.graph import Graph

_LARGEST_SHAPE = 256  # a weight with more values than this is of no use to inference


class Observed(NamedTuple):
    """What ONNX Runtime says of a tensor, and its value for each sample."""

    type: str
    values: Sequence[Any]


def boundary_types(
    graph: Graph, names: Collection[str], observed: Mapping[str, Observed]
) -> tuple[dict[str, ValueInfoProto], list[str]]:
    """Inferred from the model's inputs, and checked against a run. Those it notes are often stale.

    Also returns the tensors whose rank is known only from that run.
    """
    inferred, guessed = _inferred(graph), []
    noted = {v.name: v for v in (*graph.model.graph.value_info, *graph.model.graph.output)}
    declared = {}
    for name in names:
        declared[name] = ValueInfoProto(name=name)
        if name in noted:  # for its description
            declared[name].CopyFrom(noted[name])
        kind = inferred.get(name, TypeProto())
        if name in observed:
            if not _has_rank(kind) and observed[name].type.startswith("tensor"):
                guessed.append(name)
            kind = _reconciled(kind, observed[name])
        for dimension in kind.tensor_type.shape.dim:
            if dimension.dim_param.startswith("unk__"):
                dimension.ClearField("dim_param")
        declared[name].type.CopyFrom(kind)
    return declared, guessed


def _inferred(graph: Graph) -> dict[str, TypeProto]:
    """On a copy in which each large weight is only an input, so that no data is copied."""
    model = graph.model
    skeleton = ModelProto(
        ir_version=max(model.ir_version, 4),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    skeleton.graph.node.extend(graph.nodes)
    inputs = dict(graph.declared_inputs)
    for tensor in model.graph.initializer:
        is_default = model.ir_version >= 4 and tensor.name in inputs  # and may be overridden
        small = math.prod(tensor.dims) <= _LARGEST_SHAPE and not tensor.external_data
        if small and not is_default:
            skeleton.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            inputs[tensor.name] = helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
    for sparse in model.graph.sparse_initializer:
        name, kind = sparse.values.name, sparse.values.data_type
        inputs.setdefault(name, helper.make_tensor_value_info(name, kind, sparse.dims))
    skeleton.graph.input.extend(inputs.values())
    for value in skeleton.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value < 0:  # meant as free, and taken as a number
                dimension.ClearField("dim_value")
    for inner in (g for node in all_nodes(skeleton.graph.node) for g in subgraphs(node)):
        inner.ClearField("value_info")
        for value in (*inner.input, *inner.output):
            if _has_rank(value.type):
                value.type.tensor_type.ClearField("shape")
    with suppress(shape_inference.InferenceError):
        skeleton = shape_inference.infer_shapes(skeleton, data_prop=True)
    return {value.name: value.type for value in skeleton.graph.value_info}


def rank_varies(values: Sequence[Any]) -> bool:
    return len({value.ndim for value in values if isinstance(value, np.ndarray)}) > 1


def _has_rank(kind: TypeProto) -> bool:
    return bool(kind.tensor_type.HasField("shape"))


def _reconciled(inferred: TypeProto, observed: Observed) -> TypeProto:
    kind = _parsed(observed.type)
    if not kind.HasField("tensor_type") or rank_varies(observed.values):
        return kind
    # The checker demands a rank, so one that is not known has to be the one that was seen.
    shapes = [np.shape(value) for value in observed.values]
    dimensions = inferred.tensor_type.shape.dim
    kind.tensor_type.shape.SetInParent()
    for axis in range(len(shapes[0])):
        dimension = kind.tensor_type.shape.dim.add()
        if all(len(shape) == len(dimensions) for shape in shapes):
            fixed, size = dimensions[axis].HasField("dim_value"), dimensions[axis].dim_value
            if not fixed or all(shape[axis] == size for shape in shapes):
                dimension.CopyFrom(dimensions[axis])
    return kind


def _parsed(text: str) -> TypeProto:
    """From ONNX Runtime's spelling, such as `seq(map(int64,tensor(float)))`."""
    outer, _, inner = text.removesuffix(")").partition("(")
    if outer == "seq":
        return helper.make_sequence_type_proto(_parsed(inner))
    if outer == "optional":
        return helper.make_optional_type_proto(_parsed(inner))
    if outer == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parsed(value))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value((inner or outer).upper()), None)
