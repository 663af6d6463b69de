"""TensorRT's int8 graph, by NVIDIA's advice: round the inputs of layers and of shortcuts.

TensorRT moves each Q back into the kernel before it, by itself.
"""

from collections.abc import Collection

import onnx_ir as ir
from onnx import ModelProto
from onnx.shape_inference import infer_shapes

from pareflow.graph.opsets import portable
from pareflow.quantize.dataflow import readers
from pareflow.quantize.layers import OPERATORS
from pareflow.quantize.qdq import QdqGraph
from pareflow.quantize.scheme import Scheme

INT8_TENSORRT, FP16_TENSORRT = "model.int8.tensorrt.onnx", "model.fp16.tensorrt.onnx"


class TensorRtScheme(Scheme):
    file, float16_file = INT8_TENSORRT, FP16_TENSORRT
    target = "symmetric"
    rounds_attention = False  # it has fused kernels for attention in float16

    def place(self, graph: QdqGraph, layers: Collection[str]) -> None:
        depths: dict[ir.Node | None, int] = {}  # how many layers lie behind each node
        for node in graph.nodes:
            sources = [value.producer() if value else None for value in node.inputs]
            behind = [depths.get(source, 0) for source in sources]
            depths[node] = max(behind, default=0) + (node.op_type in OPERATORS)
            if node.name in layers:
                graph.round_input(node)
            elif node.op_type == "Add" and all(map(graph.range_of, {*node.inputs})):
                shortcut = behind.index(min(behind))
                branch = sources[1 - shortcut]
                is_residual = branch and branch.op_type == "Conv" and branch != sources[shortcut]
                if branch and is_residual and branch.name in layers:
                    graph.round_input(node, shortcut)
            elif _is_last_pooling(node, layers) and graph.range_of(node.inputs[0]):
                graph.round_input(node)  # or the last convolution would write floats, slowly

    def finished(self, model: ModelProto) -> ModelProto:
        return portable(infer_shapes(model))


def _is_last_pooling(node: ir.Node, layers: Collection[str]) -> bool:
    """Of an int8 convolution's output, perhaps after Add and Relu, which nothing else reads."""
    if node.op_type not in ("GlobalAveragePool", "ReduceMean"):
        return False
    value = node.inputs[0]
    sources = [value.producer()] if value and readers(value) == (node,) else []
    for operator in ("Relu", "Add"):
        if sources and sources[0] and sources[0].op_type == operator:
            sources = [each.producer() for each in sources[0].inputs if each]
    return any(each and each.op_type == "Conv" and each.name in layers for each in sources)


SCHEME = TensorRtScheme()
