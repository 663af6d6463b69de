"""What rounding does to each layer by itself: its mean error, which the bias can take back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.observing import observe
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode
from pareflow.quantize.qdq import QdqGraph, Rounded
from pareflow.quantize.rounding import Target, round_weights


class Corrected(NamedTuple):
    rounded: Rounded
    error: float  # what remains, as a share of the output's size, both by root mean square


def round_and_correct(
    model: ModelProto,
    layers: Sequence[WeightedNode],
    ranges: Mapping[str, Range],
    feedback: Mapping[str, Array],
    target: Target,
    images: Iterable[Array],
    threads: int,
) -> dict[str, Corrected]:
    """Runs each layer's int8 twin beside it, on the float model's own tensors.

    No layer's correction then depends on which others end up in int8.
    """
    graph, twins, outputs = QdqGraph(model, ranges, target), [], []
    nodes = {node.name: node for node in graph.nodes}
    for layer in layers:
        node, name = nodes[layer.name], f"{layer.name}:twin"
        scale = graph.grid_of(node.inputs[0]).scale
        weights = round_weights(layer, scale, target, feedback.get(layer.name))
        twins.append(Rounded(layer, weights, layer.bias()))
        inputs = [graph.copy_of(node.inputs[0]), graph.weight(twins[-1]), *node.inputs[2:]]
        graph.add(name, node.op_type, *inputs, **node.attributes)
        outputs += [layer.output, name]

    def measure(tensors: list[Array], _: object) -> list[Array]:
        return list(map(_sums, layers, tensors[::2], tensors[1::2]))

    sums = [np.zeros((4, layer.channels)) for layer in layers]
    for run in observe(graph.to_proto(outputs), outputs, images, threads, measure, simulated=True):
        sums = list(map(np.add, sums, run))
    return {
        twin.layer.name: _corrected(twin, *total) for twin, total in zip(twins, sums, strict=True)
    }


def _sums(layer: WeightedNode, exact: Array, twin: Array) -> Array:
    """By channel: the count, and the sums of the errors, their squares and the exact squares."""
    axis = 1 if layer.node.op_type == "Conv" else -1
    exact, error = (
        np.moveaxis(x, axis, 0).reshape(layer.channels, -1) for x in (exact, twin - exact)
    )
    count = np.full(layer.channels, exact.shape[1])
    return np.array([count, error.sum(axis=1), np.vecdot(error, error), np.vecdot(exact, exact)])


def _corrected(twin: Rounded, count: Array, error: Array, noise: Array, signal: Array) -> Corrected:
    mean = error / count * twin.layer.has_bias
    remaining = max((noise - count * mean**2).sum(), 0)
    bias = (twin.bias - mean).astype(np.float32)
    return Corrected(twin._replace(bias=bias), float(np.sqrt(remaining / (signal.sum() or 1))))
