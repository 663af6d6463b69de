"""What the nodes of an ONNX graph read and hold, and rebuilding it with other nodes."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

QDQ = ("QuantizeLinear", "DequantizeLinear")
Weight = TensorProto | SparseTensorProto
Kind = TypeVar("Kind", GraphProto, NodeProto, TensorProto)

# The kinds of message that may lead to a graph, a node or a tensor.
_NESTING = {
    f"{k}Proto" for k in ("Graph", "Function", "Node", "Attribute", "SparseTensor", "Tensor")
}


def true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    weights = weights_of(graph)
    return [value for value in graph.input if value.name not in weights]


def name_every_node(graph: GraphProto) -> None:
    """With a name that no other has."""
    taken: set[str] = set()
    for node in graph.node:
        node.name = node.name or node.output[0]
        while node.name in taken:
            node.name += "_"
        taken.add(node.name)


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for each in node.attribute:
        yield from [each.g] if each.HasField("g") else each.graphs


def all_within(message: Message, kind: type[Kind]) -> Iterator[Kind]:
    """Each graph, node or tensor of `message`, however deep in its subgraphs and functions."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):  # to list its fields would be to copy its data
        for field, value in message.ListFields():
            if field.message_type and field.message_type.name in _NESTING:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from all_within(inner, kind)


def first_output(node: NodeProto) -> str:
    """One that is left out has no name."""
    return next(filter(None, node.output), "")


def weights_of(graph: GraphProto) -> dict[str, Weight]:
    return {values_of(w).name: w for w in (*graph.initializer, *graph.sparse_initializer)}


def values_of(weight: Weight) -> TensorProto:
    """What bears its name and its type."""
    return weight if isinstance(weight, TensorProto) else weight.values


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs capture from around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {*weights_of(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(v.name for v in graph.output)) if name not in own]
    return names


def bytes_of(tensor: TensorProto) -> int:
    """From its shape, so that its data is not touched."""
    size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return int(math.prod(tensor.dims)) * size


def is_quantized(graph: GraphProto) -> bool:
    return any(re.search("(?i)quantize|QLinear|Integer", node.op_type) for node in graph.node)


def precision_of(graph: GraphProto) -> str:
    """The narrowest arithmetic in it."""
    return "int8" if is_quantized(graph) else "fp16" if has_float16(graph) else "fp32"


def has_float16(graph: GraphProto) -> bool:
    types = {tensor.data_type for tensor in graph.initializer}
    types |= {value.type.tensor_type.elem_type for value in graph.input}
    return TensorProto.FLOAT16 in types


def rebuilt(
    model: ModelProto,
    nodes: Sequence[NodeProto],
    constants: Iterable[TensorProto] = (),
    outputs: Sequence[str] | None = None,
) -> ModelProto:
    """`model` with other nodes, and only the constants that they read."""
    graph = model.graph
    declared = (
        graph.output if outputs is None else list(map(helper.make_empty_tensor_value_info, outputs))
    )
    needed = {name for node in nodes for name in reads(node)} | {value.name for value in declared}
    kept = [tensor for tensor in (*graph.initializer, *constants) if tensor.name in needed]
    result = ModelProto(
        ir_version=model.ir_version,
        producer_name="pareflow",
        opset_import=model.opset_import,
        metadata_props=model.metadata_props,
        functions=model.functions,
    )
    result.graph.name = graph.name
    result.graph.input.extend(graph.input)
    result.graph.output.extend(declared)
    result.graph.node.extend(nodes)
    result.graph.initializer.extend(kept)
    return result


def dimensions_of(value: ValueInfoProto) -> list[int | None]:
    """None where one is free."""
    return [
        size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim
    ]
