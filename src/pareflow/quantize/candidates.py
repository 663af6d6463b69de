"""The int8 graphs of one model for one runtime, with any choice of layers left in float."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.nodes import QDQ
from pareflow.images.dataset import Dataset
from pareflow.quantize.correction import round_and_correct
from pareflow.quantize.equalization import balance
from pareflow.quantize.gptq import measure_feedback
from pareflow.quantize.graphs import EXTENDED, optimised
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import find_layers
from pareflow.quantize.placement import Placer
from pareflow.quantize.qdq import Rounded, integers_of, with_qdq
from pareflow.quantize.rounding import Target, grid_for, round_weights

_INTEGER_KERNELS = ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat")
_PHOTOGRAPHS = 64  # for each of the statistics that the cache does not hold


class Prepared:
    """A float model, with what rounding it takes for any runtime."""

    def __init__(
        self, model: ModelProto, ranges: Mapping[str, Range], images: Dataset, threads: int
    ) -> None:
        self.model, self.images, self.threads = model, images.at_most(_PHOTOGRAPHS), threads
        self.placer = Placer(model, ranges)
        self.layers = [layer for layer in find_layers(model) if layer.input in self.placer.ranges]

    @cached_property
    def feedback(self) -> dict[str, Array]:
        return measure_feedback(self.model, self.layers, self.images, self.threads)

    @cached_property
    def balanced(self) -> "Prepared":
        model, ranges = balance(self.model, self.placer.ranges, self.images, self.threads)
        return Prepared(model, ranges, self.images, self.threads)


class Candidates:
    def __init__(self, prepared: Prepared, target: Target) -> None:
        self.prepared, self.target = prepared, target
        self.corrected = round_and_correct(
            prepared.model,
            prepared.layers,
            prepared.placer.ranges,
            prepared.feedback,
            target,
            prepared.images,
            prepared.threads,
        )
        # A layer that ONNX Runtime would not fuse would be rounded, and still run in float.
        self.layers = list(self.corrected)
        if target != "tensorrt":
            self.layers = fusion_of(self.graph(self.layers), self.layers).layers

    @property
    def simulated(self) -> bool:
        """Whether to judge in float arithmetic, as this host may not run the real kernels right."""
        return self.target != "portable"

    def graph(self, layers: Collection[str]) -> ModelProto:
        placer = self.prepared.placer
        place = placer.for_tensorrt if self.target == "tensorrt" else placer.for_onnx_runtime
        rounded = {name: self.corrected[name].rounded for name in layers}
        return with_qdq(self.prepared.model, rounded, place(rounded), placer.ranges, self.target)


def plainly_rounded(model: ModelProto, ranges: Mapping[str, Range]) -> ModelProto:
    """For TensorRT, with no photographs: every layer, and each weight to its nearest step."""
    placer, layers = Placer(model, ranges), {}
    for layer in find_layers(model):
        if span := placer.ranges.get(layer.input):
            weights = round_weights(layer, grid_for(span, "tensorrt").scale, "tensorrt", None)
            layers[layer.name] = Rounded(layer, weights, layer.bias())
    return with_qdq(model, layers, placer.for_tensorrt(layers), placer.ranges, "tensorrt")


class Fusion(NamedTuple):
    """What ONNX Runtime's optimised graph holds."""

    layers: list[str]  # those whose weights an integer kernel reads
    kernels: int
    conversions: int  # between int8 and float


def fusion_of(model: ModelProto, layers: Collection[str]) -> Fusion:
    nodes = optimised(model, EXTENDED).graph.node
    kernels = [node for node in nodes if node.op_type in _INTEGER_KERNELS]
    read = {name for node in kernels for name in node.input}
    return Fusion(
        [layer for layer in layers if integers_of(layer) in read],
        len(kernels),
        sum(node.op_type in QDQ for node in nodes),
    )
