"""Counting the multiply-accumulates of an ONNX graph, by running it."""

from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto

from pareflow.graph.feed import Feed
from pareflow.graph.nodes import WEIGHTED, macs_of, rebuilt
from pareflow.graph.sessions import open_session


def macs_by_node(model: ModelProto, image: NDArray[Any]) -> dict[str, int]:
    """Of every convolution and matrix product, for one photograph."""
    if not (nodes := [node for node in model.graph.node if node.op_type in WEIGHTED]):
        return {}
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names = sorted({name for n in nodes for name in (*n.input[:2], n.output[0])} - shapes.keys())
    feed = Feed.of(model)
    (tensors,) = feed.run(open_session(rebuilt(model, model.graph.node, outputs=names), 1), [image])
    shapes |= {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
    return {node.name or node.output[0]: macs_of(node, shapes) // feed.batch for node in nodes}
