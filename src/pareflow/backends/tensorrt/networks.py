"""The file that TensorRT parses, and how it is told the precision."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
from onnx import ModelProto, TensorProto

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.graph.files import read_onnx, read_whole_onnx, write_onnx
from pareflow.graph.float16 import to_float16
from pareflow.graph.rewriting import Rewrite

# These only move values, so it makes no difference whether a cast comes before or after.
_MOVING = {"Transpose", "Reshape", "Slice", "Gather", "Squeeze", "Unsqueeze", "Flatten", "Identity"}


@dataclass(frozen=True)
class Network:
    file: Path
    # Only before TensorRT 10. Since then, the types in the file are the precision.
    flags: tuple[str, ...] = ()  # `fp16` and `int8`
    in_float32: tuple[str, ...] = ()  # layers


def strongly_typed(graph: BuildGraph, file: Path) -> Network:
    """Writes `file`, unless the graph's own will do."""
    if graph.in_float32 is None and not _takes_bytes(read_onnx(graph.file)):
        return Network(graph.file)
    model = with_bytes_cast_first(read_whole_onnx(graph.file))
    if graph.in_float32 is not None:
        model = to_float16(model, graph.in_float32)
    return Network(write_onnx(model, file))


def with_bytes_cast_first(model: ModelProto) -> ModelProto:
    """TensorRT can do nothing with a uint8 input but cast it to a float."""
    if not _takes_bytes(model):
        return model
    graph = (converted := ir.from_proto(model)).graph
    for pixels in (value for value in graph.inputs if value.dtype == ir.DataType.UINT8):
        moves = _moves_before_a_cast(pixels)
        for first in (node for node in pixels.consumers() if node in moves):
            cast = Rewrite(first).add("Cast", pixels, to=ir.DataType.FLOAT)
            cast.name = f"{first.outputs[0].name}:float32"
            first.replace_input_with(0, cast)
        for node in moves:
            node.outputs[0].dtype = ir.DataType.FLOAT
    return ir.to_proto(converted)


def _takes_bytes(model: ModelProto) -> bool:
    return any(value.type.tensor_type.elem_type == TensorProto.UINT8 for value in model.graph.input)


def _moves_before_a_cast(value: ir.Value) -> list[ir.Node]:
    """The nodes that only rearrange `value`, where all that they give ends in a cast."""
    moves = []
    for node, index in value.uses():
        if node.op_type in _MOVING and index == 0 and not node.outputs[0].is_graph_output():
            later = _moves_before_a_cast(node.outputs[0])
            if all(n.op_type == "Cast" or n in later for n in node.outputs[0].consumers()):
                moves += [node, *later]
    return moves
