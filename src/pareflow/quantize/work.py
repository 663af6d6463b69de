"""Counting the multiply-accumulates of an ONNX graph, by running it."""

from onnx import ModelProto

from pareflow.models.graphs import WEIGHTED, macs_of
from pareflow.quantize.feed import Array, Feed
from pareflow.quantize.graphs import open_session, rebuilt


def macs_by_node(model: ModelProto, image: Array) -> dict[str, int]:
    """Of every convolution and matrix product, for one photograph."""
    nodes = [node for node in model.graph.node if node.op_type in WEIGHTED]
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names = sorted({name for n in nodes for name in (*n.input[:2], n.output[0])} - shapes.keys())
    feed = Feed.of(model)
    (tensors,) = feed.run(open_session(rebuilt(model, model.graph.node, outputs=names), 1), [image])
    shapes |= {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
    return {node.name: macs_of(node, shapes) // feed.batch for node in nodes}
