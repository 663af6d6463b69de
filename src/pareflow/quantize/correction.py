"""What rounding does to each layer by itself: its mean error, which the bias can take back."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.feed import Feed
from pareflow.graph.nodes import rebuilt
from pareflow.graph.sessions import open_session
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode
from pareflow.quantize.qdq import Rounded, Writer
from pareflow.quantize.rounding import Target, grid_for, round_weights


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
    writer, twins, outputs = Writer(target), [], []
    for layer in layers:
        span, node = ranges[layer.input], deepcopy(layer.node)
        weights = round_weights(
            layer, grid_for(span, target).scale, target, feedback.get(layer.name)
        )
        twins.append(Rounded(layer, weights, layer.bias()))
        node.name = node.output[0] = f"{layer.name}:twin"
        node.input[0] = writer.round(layer.input, span, f"{layer.input}:rounded")
        node.input[1] = writer.weight(twins[-1])
        writer.nodes.append(node)
        outputs += [layer.output, node.output[0]]
    paired = rebuilt(model, [*model.graph.node, *writer.nodes], writer.constants, outputs)
    sums = [np.zeros((4, layer.channels)) for layer in layers]
    for tensors in Feed.of(model).run(open_session(paired, threads, simulated=True), images):
        for layer, total, exact, twin in zip(
            layers, sums, tensors[::2], tensors[1::2], strict=True
        ):
            exact, error = _by_channel(exact, layer), _by_channel(twin - exact, layer)
            total[0] += exact.shape[1]
            total[1:] += error.sum(axis=1), np.vecdot(error, error), np.vecdot(exact, exact)
    return {
        twin.layer.name: _corrected(twin, *total) for twin, total in zip(twins, sums, strict=True)
    }


def _by_channel(values: Array, layer: WeightedNode) -> Array:
    axis = 1 if layer.node.op_type == "Conv" else -1
    return np.moveaxis(values, axis, 0).reshape(layer.channels, -1)


def _corrected(twin: Rounded, count: Array, error: Array, noise: Array, signal: Array) -> Corrected:
    mean = error / count * twin.layer.has_bias
    remaining = max((noise - count * mean**2).sum(), 0)
    bias = (twin.bias - mean).astype(np.float32)
    return Corrected(twin._replace(bias=bias), float(np.sqrt(remaining / (signal.sum() or 1))))
