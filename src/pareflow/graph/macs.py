"""Counting the multiply-accumulates of an ONNX graph."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from pareflow.graph.feed import Feed
from pareflow.graph.nodes import attribute
from pareflow.graph.observing import observe

# By operator, the input that holds its filters or its right-hand matrix.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_PRODUCTS = {"Gemm": 1, "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
WEIGHTED = _CONVOLUTIONS | _PRODUCTS


def macs_of(node: NodeProto, shapes: Mapping[str, Sequence[int]]) -> int:
    """The multiply-accumulates of a convolution or a matrix product, and 0 for other nodes."""
    if node.op_type not in WEIGHTED or node.domain not in ("", "ai.onnx"):
        return 0
    operands = node.input[0], node.input[WEIGHTED[node.op_type]], node.output[0]
    left, right, output = (shapes[name] for name in operands)
    if node.op_type in _PRODUCTS:
        return (left[0] if attribute(node, "transA", 0) else left[-1]) * math.prod(output)
    return math.prod(right[1:]) * math.prod(left if node.op_type == "ConvTranspose" else output)


def macs_by_node(model: ModelProto, image: NDArray[Any]) -> dict[str, int]:
    """Of every convolution and matrix product, for one photograph."""
    if not (nodes := [node for node in model.graph.node if node.op_type in WEIGHTED]):
        return {}
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names = sorted({name for n in nodes for name in (*n.input[:2], n.output[0])} - shapes.keys())
    (tensors,) = observe(model, names, [image], 1, lambda tensors, _: tensors)
    shapes |= {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
    batch = Feed.of(model).batch
    return {node.name or node.output[0]: macs_of(node, shapes) // batch for node in nodes}
