"""Counting the multiply-accumulates of an ONNX graph, by running it."""

import math

from onnx import ModelProto

from pareflow.quantize.feed import Array, Feed
from pareflow.quantize.graphs import attribute, open_session, rebuilt
from pareflow.quantize.layers import OPERATORS


def macs_by_node(model: ModelProto, image: Array) -> dict[str, int]:
    """Of every convolution and matrix product, for one photograph."""
    nodes = [node for node in model.graph.node if node.op_type in (*OPERATORS, "ConvTranspose")]
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names = sorted({name for n in nodes for name in (*n.input[:2], n.output[0])} - shapes.keys())
    feed, macs = Feed.of(model), {}
    (tensors,) = feed.run(open_session(rebuilt(model, model.graph.node, outputs=names), 1), [image])
    shapes |= {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
    for node in nodes:
        left, right, output = (shapes[name] for name in (*node.input[:2], node.output[0]))
        if node.op_type in ("Gemm", "MatMul"):
            depth = left[0] if attribute(node, "transA", 0) else left[-1]
        else:
            depth = math.prod(right[1:])
        macs[node.name] = depth * math.prod(left if node.op_type == "ConvTranspose" else output)
    return {name: count // feed.batch for name, count in macs.items()}
