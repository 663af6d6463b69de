"""float16 inside, with the model's own input and output types."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx_ir as ir
from onnx import ModelProto, TensorProto, numpy_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass, TopologicalSortPass
from onnxruntime.transformers.float16 import convert_float_to_float16

from pareflow.graph.nodes import is_quantized, reads, subgraphs
from pareflow.graph.opsets import at_least_opset

# Other photographs will go beyond the largest value seen.
_LIMIT = float(np.finfo(np.float16).max) / 4
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
_HALF_SCALES = 19  # the first opset in which Q/DQ nodes take float16


def unfit_for_float16(model: ModelProto, peaks: Mapping[str, float]) -> list[str]:
    """The nodes to keep in float32, as something that they read or write does not fit."""
    sizes = dict(peaks)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(tensor)
            sizes[tensor.name] = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    unfit = {name for name, size in sizes.items() if size > _LIMIT or 0 < size < _SMALLEST}
    # The ranges inside a subgraph are not known.
    return [
        node.name
        for node in model.graph.node
        if unfit & {*reads(node), *node.output} or any(subgraphs(node))
    ]


def to_float16(model: ModelProto, in_float32: Sequence[str]) -> ModelProto:
    if is_quantized(model.graph):
        model = at_least_opset(model, _HALF_SCALES, "int8 beside float16")
    half: ModelProto = convert_float_to_float16(
        deepcopy(model), keep_io_types=True, node_block_list=in_float32
    )
    converted = ir.from_proto(half)
    _widen_captures(converted.graph)
    _drop_round_trips(converted.graph)
    ir.passes.Sequential(RemoveUnusedNodesPass(), TopologicalSortPass())(converted)
    return ir.to_proto(converted)


def _widen_captures(graph: ir.Graph) -> None:
    """The converter casts a float32 node's inputs, but not what its subgraphs take from outside."""
    casts: dict[ir.Value, ir.Node] = {}
    for node in [node for node in graph.all_nodes() if node.graph is not graph]:
        for index, value in enumerate(node.inputs):
            if value and value.graph is graph and value.dtype == ir.DataType.FLOAT16:
                if value not in casts:
                    casts[value] = ir.node("Cast", [value], {"to": ir.DataType.FLOAT})
                    casts[value].outputs[0].name = f"{value.name}:float32"
                    graph.append(casts[value])
                node.replace_input_with(index, casts[value].outputs[0])


def _drop_round_trips(graph: ir.Graph) -> None:
    """The converter passes a tensor through float16 even between two nodes kept in float32."""
    for widening in list(graph.all_nodes()):
        if _casts_to(widening, ir.DataType.FLOAT) and (half := widening.inputs[0]):
            narrowing = half.producer()
            if narrowing and _casts_to(narrowing, ir.DataType.FLOAT16):
                widening.replace_input_with(0, narrowing.inputs[0])


def _casts_to(node: ir.Node, dtype: ir.DataType) -> bool:
    return node.op_type == "Cast" and node.attributes["to"].value == dtype
