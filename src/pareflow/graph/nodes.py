"""Reading and rebuilding ONNX graphs: what a node depends on, and the work that it does."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from pareflow.errors import PareflowError, first_line

# By operator, the input that holds its filters or its right-hand matrix.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_PRODUCTS = {"Gemm": 1, "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
WEIGHTED = _CONVOLUTIONS | _PRODUCTS
QDQ = ("QuantizeLinear", "DequantizeLinear")
_MAX_BYTES = 2**31 - 1  # of a protobuf


def read_onnx(file: Path) -> ModelProto:
    """Without its external data."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise PareflowError(f"{file} is not a whole ONNX model: {first_line(error)}.") from error
    if not model.graph.node or not model.opset_import:
        raise PareflowError(f"{file} is not a whole ONNX model.")
    return model


def read_whole_onnx(file: Path) -> ModelProto:
    """With its external data, and without its weights among its inputs."""
    model = read_onnx(file)
    if sum(map(bytes_of, model.graph.initializer)) > _MAX_BYTES:
        raise PareflowError(f"{file} has over 2 GB of weights, which is the limit here.")
    try:
        onnx.load_external_data_for_model(model, str(file.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise PareflowError(f"{file} is not a whole ONNX model: {first_line(error)}.") from error
    # Old exporters list them there, which stops them from counting as constants.
    inputs = true_inputs(model.graph)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # the first that allows this
    return model


def true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    weights = set(weight_names(graph))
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
