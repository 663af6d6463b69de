"""Evening out the channels of a tensor, without changing what the model computes.

One scale serves all of a tensor's channels, so a wide one leaves a narrow one only a few levels.
Between two convolutions, the first can stretch each channel and the second shrink it back.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from pareflow.arrays import Array
from pareflow.graph.feed import Feed
from pareflow.graph.nodes import reads, rebuilt
from pareflow.graph.sessions import open_session
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode, find_layers
from pareflow.quantize.placement import Placer

# These commute with a positive factor per channel, as does a product with anything else.
_PASSING = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean")
_GATES = ("Sigmoid", "HardSigmoid")  # these are given the true values back
_MOST_STRETCH = 256


@dataclass
class _Span:
    """The tensors between one convolution and those that read it."""

    maker: WeightedNode
    tensors: list[str]
    readers: list[WeightedNode] = field(default_factory=list)
    gates: list[NodeProto] = field(default_factory=list)


def balance(
    model: ModelProto, ranges: Mapping[str, Range], images: Iterable[Array], threads: int
) -> tuple[ModelProto, dict[str, Range]]:
    """An equivalent model, and its ranges. Those of stretched tensors are measured afresh."""
    layers = {layer.name: layer for layer in find_layers(model) if layer.node.op_type == "Conv"}
    spans = [span for layer in layers.values() if (span := _span(model, layer, layers))]
    extremes = _extremes_by_channel(model, spans, images, threads) if spans else {}
    placer, ranges = Placer(model, ranges), dict(ranges)
    stretches: dict[str, Array] = {}
    for span in spans:
        if not all(name in extremes for name in span.tensors):
            continue
        extremes[span.maker.output] = extremes[span.maker.output].clip(
            *placer.saturation_bounds(span.maker.output)
        )
        widths = np.abs([extremes[name] for name in span.tensors]).max(axis=(0, 1))
        stretch = (widths.max() or 1) / np.maximum(widths, (widths.max() or 1) / _MOST_STRETCH)
        # A reader that mixes channels has one scale for them too, so the two meet halfway.
        stretch **= 1 if all(reader.depthwise for reader in span.readers) else 0.5
        for name in span.tensors:
            stretches[name], (lows, highs) = stretch, extremes[name] * stretch
            ranges[name] = Range(float(lows.min()), float(highs.max()))
    return _stretched(model, layers, stretches), ranges


def _span(
    model: ModelProto, maker: WeightedNode, layers: Mapping[str, WeightedNode]
) -> _Span | None:
    """None if anything else would notice the stretch."""
    span = _Span(maker, [maker.output])
    for node in model.graph.node:
        if not (count := sum(name in span.tensors for name in reads(node))):
            continue
        if count == 1 and node.op_type in (*_PASSING, "Mul") and len(node.output) == 1:
            span.tensors.append(node.output[0])
        elif node.name in layers:
            span.readers.append(layers[node.name])
        elif node.op_type in _GATES:
            span.gates.append(node)
        else:
            return None
    seen = any(output.name in span.tensors for output in model.graph.output)
    return span if span.readers and maker.channels > 1 and not seen else None


def _extremes_by_channel(
    model: ModelProto, spans: list[_Span], images: Iterable[Array], threads: int
) -> dict[str, Array]:
    """Lows and highs, of the tensors that keep their maker's channels and have no other maker."""
    names = [name for span in spans for name in span.tensors]
    makers = {n: span.maker for span in spans for n in span.tensors if names.count(n) == 1}
    session = open_session(rebuilt(model, model.graph.node, outputs=list(makers)), threads)
    extremes: dict[str, Array] = {}
    for tensors in Feed.of(model).run(session, images):
        for (name, maker), values in zip(makers.items(), tensors, strict=True):
            if values.ndim == 4 == 2 + len(maker.kernel) and values.shape[1] == maker.channels:
                lows, highs = extremes.setdefault(name, np.zeros((2, maker.channels)))
                np.minimum(lows, values.min(axis=(0, 2, 3)), out=lows)
                np.maximum(highs, values.max(axis=(0, 2, 3)), out=highs)
    return extremes


def _stretched(
    model: ModelProto, layers: Mapping[str, WeightedNode], stretches: Mapping[str, Array]
) -> ModelProto:
    nodes, constants = [], []

    def constant(name: str, values: Array) -> str:
        constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    for node in map(deepcopy, model.graph.node):
        if (layer := layers.get(node.name)) and {layer.input, layer.output} & stretches.keys():
            weight, groups = layer.weight(), layer.groups
            inputs = stretches.get(layer.input, np.ones(groups * weight.shape[1]))
            outputs = stretches.get(layer.output, np.ones(layer.channels))
            by_filter = inputs.reshape(groups, -1).repeat(layer.channels // groups, axis=0)
            factors = (outputs[:, None] / by_filter)[..., None, None]
            node.input[1:] = [
                constant(f"{node.name}:balanced_weight", weight * factors),
                constant(f"{node.name}:balanced_bias", layer.bias() * outputs),
            ]
        elif node.op_type in _GATES and node.input[0] in stretches:
            shrink = constant(f"{node.name}:shrink", 1 / stretches[node.input[0]][:, None, None])
            restored = f"{node.name}:restored"
            nodes.append(helper.make_node("Mul", [node.input[0], shrink], [restored], restored))
            node.input[0] = restored
        nodes.append(node)
    return rebuilt(model, nodes, constants)
