"""Cross-layer equalization: evening out a tensor's channels, with no change to the result.

One scale serves all of a tensor's channels, so a wide one leaves a narrow one only a few levels.
Between two convolutions, the first can stretch each channel and the second shrink it back.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import onnx_ir as ir
from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.observing import observe
from pareflow.graph.rewriting import Rewrite
from pareflow.quantize.dataflow import (
    Dataflow,
    gate_bounds,
    readers,
    saturation_bounds,
    self_gating,
)
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode, find_layers

# These commute with a positive factor per channel, as does a product with anything else.
_PASSING = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean")
_GATES = ("Sigmoid", "HardSigmoid")  # these are given the true values back
_MOST_STRETCH = 255
_LEAST_WITH_GATES = 2  # the median stretch that is worth the kernel which gives values back


@dataclass
class _Span:
    """The tensors between one convolution and those that read it."""

    maker: WeightedNode
    tensors: list[ir.Value]
    readers: list[WeightedNode] = field(default_factory=list)
    gates: list[ir.Node] = field(default_factory=list)


def equalize(
    model: ModelProto,
    ranges: Mapping[str, Range],
    images: Iterable[Array],
    threads: int,
    *,
    outputs: bool,
) -> tuple[ModelProto, dict[str, Range]]:
    """An equivalent model, and its ranges. Those of stretched tensors are measured afresh.

    Unless the convolutions' own `outputs` need it, a stretch starts after a SiLU or a hard swish,
    which then stays whole for the runtime to fuse.
    """
    graph = Dataflow(model, ranges)
    layers = {layer.name: layer for layer in find_layers(model) if layer.node.op_type == "Conv"}
    spans = [_span(node, layers, outputs) for node in graph.nodes if node.name in layers]
    makers = Counter(value for span in spans if span for value in span.tensors)
    apart = [span for span in spans if span and all(makers[x] == 1 for x in span.tensors)]
    stretches: dict[str, Array] = {}
    for span, extremes in _extremes_by_channel(model, apart, images, threads):
        extremes[0] = extremes[0].clip(*saturation_bounds(span.tensors[0]))
        widths = np.abs(extremes).max(axis=(0, 1))
        # After an activation, a channel that these photographs left shut may open on others.
        stretch = _stretch(span, widths if outputs else np.hypot(widths, np.median(widths)))
        if not span.gates or np.median(stretch) >= _LEAST_WITH_GATES:
            for value, (lows, highs) in zip(span.tensors, extremes * stretch, strict=True):
                stretches[str(value.name)] = stretch
                graph.ranges[str(value.name)] = Range(float(lows.min()), float(highs.max()))
            _stretch_activations(graph, span, stretch, ranges)
    for node in graph.nodes:
        if (layer := layers.get(str(node.name))) and {layer.input, layer.output} & stretches.keys():
            _stretch_parameters(graph, node, layer, stretches)
    return graph.to_proto(), graph.ranges


def _span(node: ir.Node, layers: Mapping[str, WeightedNode], from_output: bool) -> _Span | None:
    """None if anything else would notice the stretch."""
    gating = None if from_output else self_gating(node.outputs[0])
    span = _Span(layers[str(node.name)], [(gating[1] if gating else node).outputs[0]])
    for value in span.tensors:  # which grows
        if not readers(value):
            return None
        for reader, _ in value.uses():
            passes = reader.op_type in (*_PASSING, "Mul") and len(reader.outputs) == 1
            if passes and reader.outputs[0] not in span.tensors:
                span.tensors.append(reader.outputs[0])
            elif reader.name in layers:
                span.readers.append(layers[str(reader.name)])
            elif reader.op_type in _GATES:
                span.gates.append(reader)
            else:
                return None
    return (
        span if span.readers and span.maker.channels > 1 and len(span.maker.kernel) == 2 else None
    )


def _extremes_by_channel(
    model: ModelProto, spans: list[_Span], images: Iterable[Array], threads: int
) -> list[tuple[_Span, Array]]:
    """Tensors × (lows, highs) × channels, for the spans that keep their maker's channels."""
    names = [str(value.name) for span in spans for value in span.tensors]

    def measure(tensors: list[Array], _: object) -> list[Array | None]:
        return [
            np.array([x.min((0, 2, 3)), x.max((0, 2, 3))]) if x.ndim == 4 else None for x in tensors
        ]

    runs = list(observe(model, names, images, threads, measure)) if spans else []
    columns, found = zip(*runs, strict=True), []
    for span in spans:
        seen = list(islice(columns, len(span.tensors)))
        if all(np.shape(x) == (2, span.maker.channels) for column in seen for x in column):
            lows, highs = np.moveaxis(np.array(seen), 2, 0)
            found.append((span, np.stack([lows.min(1, initial=0), highs.max(1, initial=0)], 1)))
    return found


def _stretch(span: _Span, widths: Array) -> Array:
    widest = widths.max() or 1
    stretch: Array = widest / np.maximum(widths, widest / _MOST_STRETCH)
    # A reader that mixes channels has one scale for them too, so the two meet halfway.
    stretch **= 1 if all(reader.depthwise for reader in span.readers) else 0.5
    # The factors that give a gate its values back must be exact in 8 bits.
    return 255 / np.ceil(255 / stretch - 1e-9) if span.gates else stretch


def _stretch_activations(
    graph: Dataflow, span: _Span, stretch: Array, ranges: Mapping[str, Range]
) -> None:
    factors = stretch.astype(np.float32)[:, None, None]
    for gate in span.gates:
        value, name = gate.inputs[0], f"{gate.name}:restored"
        if value and (original := ranges.get(str(value.name))):
            graph.ranges[name] = original.within(*gate_bounds(gate))
        shrink = graph.constant(f"{gate.name}:shrink", 1 / factors)
        gate.replace_input_with(0, graph.add(name, "Mul", value, shrink))
    if (start := span.tensors[0]).name != span.maker.output:
        constant = graph.constant(f"{start.name}:stretch", factors)
        Rewrite(graph.redirect(start, "unstretched")).end("Mul", start, constant)


def _stretch_parameters(
    graph: Dataflow, node: ir.Node, layer: WeightedNode, stretches: Mapping[str, Array]
) -> None:
    weight, groups = layer.weight(), layer.groups
    inputs = stretches.get(layer.input, np.ones(groups * weight.shape[1]))
    outputs = stretches.get(layer.output, np.ones(layer.channels))
    by_filter = inputs.reshape(groups, -1).repeat(layer.channels // groups, axis=0)
    factors = (outputs[:, None] / by_filter)[..., None, None]
    node.resize_inputs(3)
    parameters: list[Array] = [weight * factors, layer.bias() * outputs]
    for index, values in enumerate(parameters, 1):
        name = f"{node.name}:equalized {index}"
        node.replace_input_with(index, graph.constant(name, values.astype(np.float32)))
