"""Adding Q/DQ nodes to a graph. Each backend's `int8.py` says where."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import ModelProto

from pareflow.graph.rewriting import Rewrite
from pareflow.quantize.dataflow import Dataflow
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode
from pareflow.quantize.rounding import Grid, Target, Weights, grid_for


class Rounded(NamedTuple):
    """A layer's parameters, as its int8 version has them."""

    layer: WeightedNode
    weights: Weights
    bias: NDArray[np.float32]


class QdqGraph(Dataflow):
    def __init__(self, model: ModelProto, ranges: Mapping[str, Range], target: Target) -> None:
        super().__init__(model, ranges)
        self.target = target
        self.grids: dict[ir.Value | None, Grid] = {}  # of the activations that are rounded
        self._copies: dict[ir.Value | None, ir.Value] = {}

    def grid_of(self, value: ir.Value | None) -> Grid:
        span = self.range_of(value)
        assert span is not None
        return self.grids.get(value) or grid_for(span, self.target)

    def round_output(self, value: ir.Value) -> None:
        """For all that read it, so that its producer can write int8."""
        grid, name = self.grid_of(value), str(value.name)
        copy = self.redirect(value, "exact")
        Rewrite(copy).end("DequantizeLinear", *self.quantized(name, value, grid))
        self.grids[copy.outputs[0]] = grid

    def round_input(self, node: ir.Node, index: int = 0) -> None:
        """For this node only."""
        node.replace_input_with(index, self.copy_of(node.inputs[index]))

    def copy_of(self, value: ir.Value | None) -> ir.Value:
        """A rounded one, shared by all that ask; or the tensor itself, if it is rounded already."""
        assert value is not None
        if value not in self.grids and value not in self._copies:
            self._copies[value] = self.rounded(f"{value.name}:rounded", value, self.grid_of(value))
        return self._copies.get(value, value)

    def weight(self, rounded: Rounded) -> ir.Value:
        integers, scales = rounded.weights
        return self.stored(
            f"{rounded.layer.name}:weight", integers, scales, axis=rounded.layer.axis
        )

    def with_parameters(self, layers: Mapping[str, Rounded]) -> ModelProto:
        """The finished model, once the inputs of these layers are rounded."""
        for node in self.nodes:
            if rounded := layers.get(str(node.name)):
                node.replace_input_with(1, self.weight(rounded))
                if rounded.layer.has_bias:
                    node.resize_inputs(3)
                    node.replace_input_with(2, self._bias(rounded, self.grids[node.inputs[0]]))
        return self.to_proto()

    def _bias(self, rounded: Rounded, input_grid: Grid) -> ir.Value:
        name, scales = f"{rounded.layer.name}:bias", rounded.weights.scales * input_grid.scale
        if self.target == "symmetric":
            return self.constant(name, rounded.bias)
        steps = np.rint(rounded.bias.astype(np.float64) / scales).clip(-(2**30), 2**30)
        return self.stored(name, steps.astype(np.int32), scales, axis=0)

    def quantized(self, name: str, value: ir.Value | None, grid: Grid) -> list[ir.Value]:
        """The integers, the scale and the zero point: what a DQ reads."""
        scale = self.constant(f"{name}:scale", grid.scale)
        zero = self.constant(f"{name}:zero", grid.zero_point)
        return [self.add(f"{name}:int8", "QuantizeLinear", value, scale, zero), scale, zero]

    def rounded(self, name: str, value: ir.Value | None, grid: Grid) -> ir.Value:
        copy = self.add(name, "DequantizeLinear", *self.quantized(name, value, grid))
        self.grids[copy], self.ranges[name] = grid, self.range_of(value) or Range(0, 0)
        return copy

    def stored(
        self, name: str, integers: NDArray[Any], scale: Any, zero: int = 0, **axis: int
    ) -> ir.Value:
        """A constant that the file holds as integers."""
        inputs = [self.constant(integers_of(name), integers), self.constant(f"{name}:scale", scale)]
        if integers.dtype != np.int32:
            inputs.append(self.constant(f"{name}:zero", np.full_like(scale, zero, integers.dtype)))
        return self.add(name, "DequantizeLinear", *inputs, **axis)


def integers_of(name: str) -> str:
    return f"{name}:integers"
