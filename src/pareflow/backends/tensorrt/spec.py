"""What TensorRT is asked to build: the file that it parses, its profiles and its options."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.signature import Signature
from pareflow.graph.files import read_whole_onnx, write_onnx
from pareflow.graph.float16 import to_float16
from pareflow.graph.rewriting import Rewrite

# These only move values, so it makes no difference whether a cast comes before or after.
_MOVING = {"Transpose", "Reshape", "Slice", "Gather", "Squeeze", "Unsqueeze", "Flatten", "Identity"}


@dataclass(frozen=True)
class BuildSpec:
    """Strongly typed: the file's types are the precision. `tensorrt8.py` overrides what differs."""

    file: Path
    signature: Signature
    config: BuildConfig

    NETWORK_FLAG = "STRONGLY_TYPED"

    def configure(self, options: Any, network: Any, api: Any) -> None:
        """`options` is the builder's configuration, and `network` is as parsed."""
        if self.config.workspace_size:
            options.set_memory_pool_limit(api.MemoryPoolType.WORKSPACE, self.config.workspace_size)
        if self.config.optimization_level is not None:
            options.builder_optimization_level = self.config.optimization_level
        if self.config.use_sparsity:
            options.set_flag(api.BuilderFlag.SPARSE_WEIGHTS)

    def failed_node(self, error: Any) -> tuple[str, str]:
        """The name and the operator, from one of the parser's errors."""
        return error.node_name() or f"number {error.node()}", error.node_operator()

    def trtexec_flags(self, version: tuple[int, ...]) -> list[str]:
        """11 has no other kind of network, and no flag for it."""
        return ["--skipInference", *(["--stronglyTyped"] if version < (11,) else [])]

    def as_input(self, array: NDArray[Any]) -> NDArray[Any]:
        """In the type that the engine reads."""
        return array


def strongly_typed(graph: BuildGraph, spec: BuildSpec) -> BuildSpec:
    """Writes `spec.file`, unless the graph's own will do."""
    if graph.in_float32 is None and all(each.dtype != "uint8" for each in spec.signature.inputs):
        return replace(spec, file=graph.file)
    model = with_bytes_cast_first(read_whole_onnx(graph.file))
    if graph.in_float32 is not None:
        model = to_float16(model, graph.in_float32)
    return replace(spec, file=write_onnx(model, spec.file))


def with_bytes_cast_first(model: ModelProto) -> ModelProto:
    """TensorRT can do nothing with a uint8 input but cast it to a float."""
    if all(value.type.tensor_type.elem_type != TensorProto.UINT8 for value in model.graph.input):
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


def _moves_before_a_cast(value: ir.Value) -> list[ir.Node]:
    """The nodes that only rearrange `value`, where all that they give ends in a cast."""
    moves = []
    for node, index in value.uses():
        if node.op_type in _MOVING and index == 0 and not node.outputs[0].is_graph_output():
            later = _moves_before_a_cast(node.outputs[0])
            if all(n.op_type == "Cast" or n in later for n in node.outputs[0].consumers()):
                moves += [node, *later]
    return moves
