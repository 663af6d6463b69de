"""The int8 graphs of one model for one backend, with any choice of layers left in float."""

from collections.abc import Collection, Mapping
from functools import cache, cached_property

from onnx import ModelProto
from threadpoolctl import threadpool_limits

from pareflow.arrays import Array
from pareflow.images.dataset import Dataset
from pareflow.quantize.correction import Corrected, round_and_correct
from pareflow.quantize.dataflow import Dataflow
from pareflow.quantize.equalization import equalize
from pareflow.quantize.gptq import measure_feedback
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import find_layers, is_attention
from pareflow.quantize.qdq import QdqGraph, Rounded
from pareflow.quantize.rounding import Target, grid_for, round_weights
from pareflow.quantize.scheme import Scheme

_PHOTOGRAPHS = 64  # for each of the statistics that the cache does not hold


class Prepared:
    """A float model, with what rounding it takes. Each part is worked out once for all backends."""

    def __init__(
        self, model: ModelProto, ranges: Mapping[str, Range], images: Dataset, threads: int
    ) -> None:
        self.model, self.images, self.threads = model, images.at_most(_PHOTOGRAPHS), threads
        graph = Dataflow(model, ranges)
        self.ranges = graph.ranges
        self.layers = [layer for layer in find_layers(model) if layer.input in self.ranges]
        self.attention = [
            str(node.name)
            for node in graph.nodes
            if is_attention(node) and all(map(graph.range_of, node.inputs))
        ]
        self.corrected, self.equalized = cache(self._corrected), cache(self._equalized)

    @cached_property
    def feedback(self) -> dict[str, Array]:
        return measure_feedback(self.model, self.layers, self.images, self.threads)

    def _corrected(self, target: Target) -> dict[str, Corrected]:
        # Between small products, BLAS's threads would spin on the cores that run the model.
        with threadpool_limits(1, "blas"):
            return round_and_correct(
                self.model,
                self.layers,
                self.ranges,
                self.feedback,
                target,
                self.images,
                self.threads,
            )

    def _equalized(self, outputs: bool) -> "Prepared":
        made = equalize(self.model, self.ranges, self.images, self.threads, outputs=outputs)
        return Prepared(*made, self.images, self.threads)


class RoughlyPrepared(Prepared):
    """For graphs that are only timed: each weight goes to its nearest step."""

    @cached_property
    def feedback(self) -> dict[str, Array]:
        return {}


class Candidates:
    """The `slower` layers are in float in all of them."""

    def __init__(
        self, prepared: Prepared, scheme: Scheme, target: Target, slower: Collection[str] = ()
    ) -> None:
        self.prepared, self.scheme, self.target = prepared, scheme, scheme.target or target
        self.simulated = self.target not in scheme.runs_as_is
        self.corrected = prepared.corrected(self.target)
        roundable = *self.corrected, *(prepared.attention if scheme.rounds_attention else ())
        self.layers, self.slower = [name for name in roundable if name not in slower], slower
        # A layer that the runtime would not fuse would be rounded, and still run in float.
        if fusion := scheme.fusion(self.graph(self.layers), self.layers):
            self.layers = fusion.layers

    def graph(self, layers: Collection[str]) -> ModelProto:
        graph = QdqGraph(self.prepared.model, self.prepared.ranges, self.target)
        self.scheme.place(graph, {*layers})
        return graph.with_parameters(
            {name: each.rounded for name, each in self.corrected.items() if name in layers}
        )


def plainly_rounded(model: ModelProto, ranges: Mapping[str, Range], scheme: Scheme) -> ModelProto:
    """With no photographs: every layer, and each weight to its nearest step."""
    graph, layers = QdqGraph(model, ranges, scheme.target or "portable"), {}
    for layer in find_layers(model):
        if span := graph.ranges.get(layer.input):
            weights = round_weights(layer, grid_for(span, graph.target).scale, graph.target, None)
            layers[layer.name] = Rounded(layer, weights, layer.bias())
    scheme.place(graph, layers)
    return graph.with_parameters(layers)
