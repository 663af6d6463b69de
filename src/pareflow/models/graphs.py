"""Reading ONNX graphs: what a node depends on, and the work that it does."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from pareflow.errors import PareflowError, first_line

# By operator, the input that holds its filters or its right-hand matrix.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_PRODUCTS = {"Gemm": 1, "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
WEIGHTED = _CONVOLUTIONS | _PRODUCTS


def read_onnx(file: Path) -> ModelProto:
    """Without its external data."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise PareflowError(f"{file} is not a whole ONNX model: {first_line(error)}.") from error
    if not model.graph.node or not model.opset_import:
        raise PareflowError(f"{file} is not a whole ONNX model.")
    return model


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for each in node.attribute:
        yield from [each.g] if each.HasField("g") else each.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def weight_names(graph: GraphProto) -> list[str]:
    return [t.name for t in graph.initializer] + [t.values.name for t in graph.sparse_initializer]


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs capture from around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {*weight_names(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(v.name for v in graph.output)) if name not in own]
    return names


def bytes_of(tensor: TensorProto) -> int:
    """From its shape, so that its data is not touched."""
    size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return int(math.prod(tensor.dims)) * size


def macs_of(node: NodeProto, shapes: Mapping[str, Sequence[int]]) -> int:
    """The multiply-accumulates of a convolution or a matrix product, and 0 for other nodes."""
    if node.op_type not in WEIGHTED or node.domain not in ("", "ai.onnx"):
        return 0
    operands = node.input[0], node.input[WEIGHTED[node.op_type]], node.output[0]
    left, right, output = (shapes[name] for name in operands)
    if node.op_type in _PRODUCTS:
        return (left[0] if attribute(node, "transA", 0) else left[-1]) * math.prod(output)
    return math.prod(right[1:]) * math.prod(left if node.op_type == "ConvTranspose" else output)
