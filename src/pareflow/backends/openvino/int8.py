"""OpenVINO's int8 graph: round the inputs of layers, and not their outputs.

Its kernels apply the activation and the next layer's Q before they write, so a Q in between
would only split them.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from pareflow.backends.openvino.attention import round_attention
from pareflow.graph.rewriting import Rewrite
from pareflow.quantize.dataflow import readers, slope_and_offset
from pareflow.quantize.layers import OPERATORS, is_attention
from pareflow.quantize.qdq import QdqGraph
from pareflow.quantize.scheme import Scheme


class OpenVinoScheme(Scheme):
    file = "model.int8.openvino.onnx"

    def place(self, graph: QdqGraph, layers: Collection[str]) -> None:
        products = [node for node in graph.nodes if node.name in layers and is_attention(node)]
        round_attention(graph, products)
        for node in (node for node in graph.nodes if node not in products):
            output = node.outputs[0]
            if node.name in layers:
                graph.round_input(node)
            elif node.op_type == "HardSigmoid":
                _as_relu6(graph, node)
            elif node.op_type == "MaxPool" and _feeds_only_int8(output, layers):
                graph.round_input(node)  # on the grid that its output gets, so this loses nothing
            elif node.op_type == "Add" and _ends_residual_block(graph, node, layers):
                graph.round_input(node, 0)  # the convolution's kernel then takes in the sum
                graph.round_input(node, 1)


def _ends_residual_block(graph: QdqGraph, add: ir.Node, layers: Collection[str]) -> bool:
    """Of a ResNet, in int8. With no Relu to follow, as in a MobileNet, float is faster."""
    sources = [value.producer() for value in add.inputs if value]
    convolutions = {node.name for node in sources if node and node.op_type == "Conv"}
    match readers(add.outputs[0]):
        case [relu] if relu.op_type == "Relu" and all(map(graph.range_of, add.inputs)):
            in_int8 = bool(convolutions) and convolutions <= {*layers}
            return in_int8 and _feeds_only_int8(relu.outputs[0], layers)
    return False


def _feeds_only_int8(value: ir.Value, layers: Collection[str]) -> bool:
    weighted = [node for node in readers(value) if node.op_type in OPERATORS]
    return bool(weighted) and all(node.name in layers for node in weighted)


def _as_relu6(graph: QdqGraph, node: ir.Node) -> None:
    """Its HardSigmoid is a slow reference kernel, but it fuses `relu6(x + 3) / 6`."""
    rewrite, name = Rewrite(node), node.name
    if graph.range_of(node.outputs[0]) and np.allclose(slope_and_offset(node), [1 / 6, 0.5]):
        three, zero, six, sixth = (
            graph.constant(f"{name}:{value:.2f}", np.float32(value)) for value in (3, 0, 6, 1 / 6)
        )
        shifted = graph.add(f"{name}:shifted", "Add", node.inputs[0], three)
        rewrite.end("Mul", graph.add(f"{name}:clipped", "Clip", shifted, zero, six), sixth)


SCHEME = OpenVinoScheme()
