"""Where Q/DQ pairs go. The two runtimes want them in different places."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, numpy_helper

from pareflow.graph.nodes import attribute, reads
from pareflow.quantize.graphs import readers_of
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import OPERATORS

_ACTIVATIONS = ("Relu", "Clip")  # which an integer kernel applies by saturating
_MOVING = ("MaxPool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")
_COMBINING = ("Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool")


@dataclass
class Placement:
    # Tensors that are int8 as they are made, so that every reader gets them rounded.
    written: dict[str, Range] = field(default_factory=dict)
    # Float tensors that are rounded for some nodes only, by that node's name and the tensor's.
    read: dict[tuple[str, str], Range] = field(default_factory=dict)
    # Float layers that read int8. ONNX Runtime would quantize these by itself, and coarsely.
    shielded: set[str] = field(default_factory=set)


class Placer:
    def __init__(self, model: ModelProto, ranges: Mapping[str, Range]) -> None:
        self._nodes = list(model.graph.node)
        self._readers = readers_of(self._nodes)
        self._makers = {name: node for node in self._nodes for name in node.output}
        self._results = {output.name for output in model.graph.output}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.ranges = dict(ranges)
        self._tighten_ranges()

    def for_onnx_runtime(self, layers: Collection[str]) -> Placement:
        """It fuses a node only between DQ on every input and Q on the output.

        What lies between int8 layers is int8 too where it can be, to save the conversions.
        """
        placement, wanted = Placement(), self._wanted(layers)
        for node in self._nodes:
            output = self._after_activation(node)
            if node.name in layers:
                if node.input[0] not in placement.written:
                    placement.read[node.name, node.input[0]] = self.ranges[node.input[0]]
                # A matrix product can give floats, and class scores should not be rounded.
                if node.op_type == "Conv" and output in self.ranges:
                    placement.written[output] = self.ranges[output].within(
                        *self.saturation_bounds(output)
                    )
            elif node.op_type in ("Conv", "ConvTranspose", "Gemm"):
                if self._before_moves(node.input[0]) in placement.written:
                    placement.shielded.add(node.name)
            elif output in wanted and output in self.ranges:
                inputs = node.input if node.op_type in _COMBINING else node.input[:1]
                if node.op_type in _MOVING + _COMBINING and {*inputs} <= placement.written.keys():
                    placement.written[output] = self.ranges[output]
        return placement

    def for_tensorrt(self, layers: Collection[str]) -> Placement:
        """NVIDIA's advice: round the inputs of weighted layers and of shortcuts, and no output.

        TensorRT then moves each Q back into the kernel before it, by itself.
        """
        placement, depths = Placement(), dict[str, int]()
        for node in self._nodes:
            depth = max((depths.get(name, 0) for name in reads(node)), default=0)
            depths |= dict.fromkeys(node.output, depth + (node.op_type in OPERATORS))
            rounded = node.input[0] if node.name in layers else None
            if node.op_type == "Add" and all(name in self.ranges for name in node.input):
                shortcut, branch = sorted(node.input, key=lambda name: depths.get(name, 0))
                maker = self._makers.get(branch)
                if (
                    maker
                    and maker.op_type == "Conv"
                    and maker.name in layers
                    and shortcut != branch
                ):
                    rounded = shortcut
            if rounded:
                placement.read[node.name, rounded] = self.ranges[rounded]
        return placement

    def saturation_bounds(self, name: str) -> tuple[float, float]:
        """The limits beyond which the activation that reads a tensor cannot tell values apart."""
        readers = self._readers[name]
        kinds = [] if name in self._results else [reader.op_type for reader in readers]
        if kinds in (["Relu"], ["HardSwish"]):
            return (0 if kinds == ["Relu"] else -3), math.inf
        if kinds[:1] == ["HardSigmoid"] and (slope := attribute(readers[0], "alpha", 0.2)) > 0:
            low = -attribute(readers[0], "beta", 0.5) / slope
            if len(kinds) == 1:
                return low, low + 1 / slope
            if kinds[1:] == ["Mul"] and readers[0].output[0] in readers[1].input:
                return low, math.inf  # a hard swish, spelt out
        return -math.inf, math.inf

    def _wanted(self, layers: Collection[str]) -> set[str]:
        """Tensors on their way to an int8 layer, and read by no layer that is kept in float."""
        wanted = set()
        for node in reversed(self._nodes):
            readers = self._readers[node.output[0]]
            if all(r.name in layers for r in readers if r.op_type in OPERATORS) and any(
                reader.name in layers
                or (
                    reader.op_type in _MOVING + _COMBINING
                    and self._after_activation(reader) in wanted
                )
                for reader in readers
            ):
                wanted.add(node.output[0])
        return wanted - self._results

    def _before_moves(self, name: str) -> str:
        while (maker := self._makers.get(name)) and maker.op_type in (*_MOVING, "Slice"):
            name = maker.input[0]
        return name

    def _after_activation(self, node: NodeProto) -> str:
        output, readers = node.output[0], self._readers[node.output[0]]
        alone = len(readers) == 1 and output not in self._results
        absorbs = alone and node.op_type not in _MOVING and readers[0].op_type in _ACTIVATIONS
        return str(readers[0].output[0] if absorbs else output)

    def _tighten_ranges(self) -> None:
        """By what the operators guarantee, which a cache from TensorRT does not record."""
        for node in self._nodes:
            name, source = node.output[0], self.ranges.get(node.input[0]) if node.input else None
            if node.op_type in _MOVING and source:
                self.ranges[name] = source  # on one grid, the values pass through unrounded
            elif name in self.ranges and node.op_type == "Relu":
                self.ranges[name] = self.ranges[name].within(0, math.inf)
            elif name in self.ranges and node.op_type == "Clip":
                limits = [-math.inf, math.inf]
                for index, limit in enumerate(node.input[1:]):
                    if limit in self._constants:
                        limits[index] = numpy_helper.to_array(self._constants[limit]).item()
                self.ranges[name] = self.ranges[name].within(*limits)
