"""Writing a graph with Q/DQ nodes."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pareflow.graph.nodes import rebuilt
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode
from pareflow.quantize.placement import Placement
from pareflow.quantize.rounding import Target, Weights, grid_for


class Rounded(NamedTuple):
    """A layer's parameters, as its int8 version has them."""

    layer: WeightedNode
    weights: Weights
    bias: NDArray[np.float32]


class Writer:
    """Collects the nodes and constants of a new graph. The names that it adds hold a colon."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._rounded: set[str] = set()

    def constant(self, name: str, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        node = helper.make_node(operator, inputs, [output], f"{output}:{operator}", **attributes)
        self.nodes.append(node)
        return output

    def round(self, source: str, span: Range, output: str) -> str:
        if output not in self._rounded:
            self._rounded.add(output)
            scale, zero_point = grid_for(span, self.target)
            grid = [
                self.constant(f"{output}:scale", scale),
                self.constant(f"{output}:zero", zero_point),
            ]
            integers = self.add("QuantizeLinear", [source, *grid], f"{output}:int8")
            self.add("DequantizeLinear", [integers, *grid], output)
        return output

    def weight(self, rounded: Rounded) -> str:
        return self._per_channel(
            f"{rounded.layer.name}:weight", *rounded.weights, rounded.layer.axis
        )

    def bias(self, rounded: Rounded, input_range: Range) -> str:
        name = f"{rounded.layer.name}:bias"
        if self.target == "tensorrt":
            return self.constant(name, rounded.bias)
        scales = rounded.weights.scales * grid_for(input_range, self.target).scale
        steps = np.rint(rounded.bias.astype(np.float64) / scales).clip(-(2**30), 2**30)
        return self._per_channel(name, steps.astype(np.int32), scales, 0)

    def _per_channel(self, name: str, integers: NDArray[Any], scales: Any, axis: int) -> str:
        inputs = [
            self.constant(f"{name}:integers", integers),
            self.constant(f"{name}:scale", scales),
        ]
        if integers.dtype == np.int8:
            inputs.append(self.constant(f"{name}:zero", np.zeros(len(scales), np.int8)))
        return self.add("DequantizeLinear", inputs, name, axis=axis)


def integers_of(layer: str) -> str:
    """The name of a layer's int8 weight."""
    return f"{layer}:weight:integers"


def with_qdq(
    model: ModelProto,
    layers: Mapping[str, Rounded],
    placement: Placement,
    ranges: Mapping[str, Range],
    target: Target,
) -> ModelProto:
    """Every tensor keeps its name, so outputs and subgraphs need no change."""
    writer = Writer(target)
    for original in model.graph.node:
        node = deepcopy(original)
        for index, name in enumerate(node.input):
            if span := placement.read.get((node.name, name)):
                node.input[index] = writer.round(name, span, f"{name}:rounded")
        if node.name in placement.shielded:  # a sum of one term is a copy that no optimiser removes
            node.input[0] = writer.add("Sum", node.input[:1], f"{node.name}:shielded")
        if rounded := layers.get(node.name):
            node.input[1:] = [writer.weight(rounded)]
            if rounded.layer.has_bias:
                node.input.append(writer.bias(rounded, ranges[rounded.layer.input]))
        writer.nodes.append(node)
        if span := placement.written.get(name := node.output[0]):
            node.output[0] = f"{name}:exact"
            writer.round(node.output[0], span, name)
    return rebuilt(model, writer.nodes, writer.constants)
