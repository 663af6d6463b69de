"""A float model's graph to walk and edit, with the range of each tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from onnx_ir.serde import serialize_node, serialize_tensor

from pareflow.graph.nodes import rebuilt
from pareflow.graph.rewriting import Rewrite
from pareflow.quantize.histogram import Range

SIGMOID_LIMIT = 6.5  # beyond it, a sigmoid is 0 or 1 in 8 bits
REARRANGING = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


class Dataflow:
    """`nodes` are those of `model`, which edits leave as it is. The names added hold a colon."""

    def __init__(self, model: ModelProto, ranges: Mapping[str, Range]) -> None:
        self._source, self.model, self.ranges = model, ir.from_proto(model), dict(ranges)
        self.nodes, self._constants = list(self.model.graph), list[ir.TensorProtocol]()
        for node in self.nodes:
            self._tighten_range(node)

    def range_of(self, value: ir.Value | None) -> Range | None:
        return self.ranges.get(str(value.name)) if value else None

    def constant(self, name: str, values: Any) -> ir.Value:
        self._constants.append(tensor := ir.Tensor(np.asarray(values), name=name))
        return ir.val(name, const_value=tensor)

    def add(self, name: str, operator: str, *inputs: ir.Value | None, **given: Any) -> ir.Value:
        node = ir.node(operator, inputs, given, name=f"{name}:{operator}")
        node.outputs[0].name = name
        self.model.graph.append(node)
        return node.outputs[0]

    def redirect(self, value: ir.Value, suffix: str) -> ir.Node:
        """Puts a copy, for the caller to rewrite, between a tensor and all that read it.

        The copy takes the tensor's name, so that outputs and ranges need no change.
        """
        uses, name = value.uses(), str(value.name)
        value.name = f"{name}:{suffix}"
        copy = self.add(name, "Identity", value)
        copy.shape, self.model.graph[-1].name = value.shape, value.name
        for node, index in uses:
            node.replace_input_with(index, copy)
        return self.model.graph[-1]

    def to_proto(self, outputs: Sequence[str] | None = None) -> ModelProto:
        self.model.graph.sort()
        results = {*(outputs or ()), *(value.name for value in self._source.graph.output)}
        nodes = [
            serialize_node(node)
            for node in self.model.graph
            if any(value.uses() or value.name in results for value in node.outputs)
        ]
        return rebuilt(self._source, nodes, map(serialize_tensor, self._constants), outputs)

    def _tighten_range(self, node: ir.Node) -> None:
        """By what the operators guarantee, which a cache from TensorRT does not record."""
        output, read = node.outputs[0], Rewrite(node)
        if moves(node) and (source := self.range_of(node.inputs[0])):
            self.ranges[str(output.name)] = source  # on one grid, values pass through unrounded
        elif span := self.range_of(output):
            if node.op_type == "Relu":
                span = span.within(0, math.inf)
            elif node.op_type == "Clip":
                low, high = read.known(1), read.known(2)
                span = span.within(
                    -math.inf if low is None else low.item(),
                    math.inf if high is None else high.item(),
                )
            self.ranges[str(output.name)] = span.within(*saturation_bounds(output))


def moves(node: ir.Node) -> bool:
    """Whether it only picks or rearranges values."""
    repeats = node.op_type == "Resize" and Rewrite(node).get("mode", "nearest") == "nearest"
    return repeats or node.op_type in (*REARRANGING, "MaxPool")


def readers(value: ir.Value) -> Sequence[ir.Node]:
    """All that sees a tensor; or nothing, if the user or a subgraph sees it too."""
    nodes = value.consumers()
    hidden = not value.is_graph_output() and all(node.graph is value.graph for node in nodes)
    return nodes if hidden else ()


def self_gating(value: ir.Value) -> tuple[ir.Node, ir.Node] | None:
    """The gate and the product, if only a SiLU or a hard swish reads it: `x * gate(x)`."""
    match sorted(readers(value), key=lambda node: node.op_type == "Mul"):
        case [gate, product] if gate.op_type in ("Sigmoid", "HardSigmoid"):
            if product.op_type == "Mul" and readers(gate.outputs[0]) == (product,):
                return gate, product
    return None


def slope_and_offset(hard_sigmoid: ir.Node) -> tuple[float, float]:
    read = Rewrite(hard_sigmoid)
    return read.get("alpha", 0.2), read.get("beta", 0.5)


def gate_bounds(gate: ir.Node) -> tuple[float, float]:
    """Where a sigmoid, soft or hard, reaches 0 and 1."""
    if gate.op_type == "Sigmoid":
        return -SIGMOID_LIMIT, SIGMOID_LIMIT
    slope, offset = slope_and_offset(gate)
    return (-offset / slope, (1 - offset) / slope) if slope > 0 else (-math.inf, math.inf)


def saturation_bounds(value: ir.Value) -> tuple[float, float]:
    """The limits beyond which the activation that reads a tensor cannot tell values apart."""
    if gating := self_gating(value):
        return gate_bounds(gating[0])[0], math.inf
    match readers(value):
        case [node] if node.op_type == "HardSigmoid":
            return gate_bounds(node)
        case [node] if node.op_type in ("Relu", "HardSwish"):
            return (0 if node.op_type == "Relu" else -3), math.inf
    return -math.inf, math.inf
