"""The possible cuts of a model, with what crosses each and the work before it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

import numpy as np
from onnx import ModelProto
from onnx.inliner import inline_local_functions

from pareflow.graph.difference import bytes_in
from pareflow.graph.macs import macs_of
from pareflow.graph.nodes import bytes_of, first_output, subgraphs, values_of
from pareflow.graph.sessions import kernel_times, profiling, session_options
from pareflow.partition.graph import Graph
from pareflow.partition.plan import Measure
from pareflow.partition.session import Session, Values, instrumented, observe
from pareflow.partition.whole import WholeModel

_PROFILED_RUNS = 10
_MOST_NAMES = 8


@dataclass(frozen=True)
class Place:
    """After one of the graph's steps, and all the steps before it."""

    step: int
    cut: list[str]  # as a plan names it; empty if that would take too many names
    tensors: int
    crossing_bytes: int


class CutSurvey:
    """It runs the model on its first sample, which so decides the free dimensions."""

    def __init__(self, whole: WholeModel) -> None:
        self._graph, self._sample = graph, sample = whole.graph, whole.samples[0]
        live = [name for name, maker in graph.makers.items() if maker in graph.live]
        values = self._values(graph.model, live)
        self._bytes = {name: bytes_in(value) for name, value in values.items()}
        self._shapes = {name: tuple(weight.dims) for name, weight in graph.weights.items()}
        self._shapes |= _shapes_of(sample | values)

    def places(self) -> list[Place]:
        """One after each step but the last."""
        graph, places = self._graph, []
        unread = Counter(name for step in graph.steps for name in graph.reads[step])
        ends: dict[int, str] = {}  # the steps so far that no other step so far depends on
        crossing: set[str] = set()
        total = 0
        for step in graph.steps[:-1]:
            unread.subtract(graph.reads[step])
            spent = {name for name in graph.reads[step] if not unread[name]} & crossing
            made = [name for name in graph.nodes[step].output if unread[name]]
            crossing.symmetric_difference_update([*spent, *made])
            total += sum(self._bytes[n] for n in made) - sum(self._bytes[n] for n in spent)
            for parent in graph.parents[step]:
                ends.pop(parent, None)
            ends[step] = made[0] if made else first_output(graph.nodes[step])
            cut = list(ends.values()) if len(ends) <= _MOST_NAMES else []
            places.append(Place(step, cut, len(crossing), total))
        return places

    def costs(self, measure: Measure) -> list[float]:
        """Of each step, with the nodes that prepare its weights: in MACs, bytes or seconds."""
        graph = self._graph
        if measure == "macs":
            inside = self._macs_in_functions() if graph.model.functions else Counter()
            return [inside[s] or macs_of(graph.nodes[s], self._shapes) for s in graph.steps]
        if measure == "latency":
            seconds = _profile(graph, self._sample)
            return [seconds.get(step, 0) for step in graph.steps]
        uncounted = {name: bytes_of(values_of(weight)) for name, weight in graph.weights.items()}
        seen: set[int] = set()
        sizes: list[float] = []
        for step in graph.steps:
            seen |= (nodes := graph.ancestors([step], stop=seen))
            # Constants and subgraphs hold their weights in attributes.
            held = sum(each.ByteSize() for index in nodes for each in graph.nodes[index].attribute)
            sizes.append(held + sum(uncounted.pop(n, 0) for i in nodes for n in graph.reads[i]))
        return sizes

    def _macs_in_functions(self) -> Counter[int]:
        """By step, from a copy of the model in which each call is replaced by its nodes."""
        graph, inlined = self._graph, inline_local_functions(self._graph.model)
        nodes = inlined.graph.node
        made = [name for node in nodes for name in node.output if name and name not in graph.makers]
        shapes = self._shapes | _shapes_of(self._values(inlined, made))
        macs, step = Counter[int](), -1
        for node in reversed(nodes):  # a call's last node gives one of the call's own outputs
            step = next((graph.makers[name] for name in node.output if name in graph.makers), step)
            if step in graph.live:
                macs[step] += macs_of(node, shapes)
        return macs

    def _values(self, model: ModelProto, names: list[str]) -> Values:
        observed = observe(model, self._graph.file, names, [self._sample], optimised=False)
        return {name: tensor.values[0] for name, tensor in observed.items()}


def _shapes_of(values: Values) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def _profile(graph: Graph, sample: Values) -> dict[int, float]:
    """Each node's median time with the optimiser off, as it would blur the nodes together."""
    model, indices = instrumented(graph.model), {f"step:{i}": i for i in range(len(graph.nodes))}
    for node in model.graph.node:
        node.name = f"step:{graph.makers[first_output(node)]}"
    with profiling(options := session_options(optimised=False)):
        session = Session(graph.file, options, model)
        for _ in range(_PROFILED_RUNS):
            session.run(sample)
        calls = kernel_times(session.inner)
    times, unnamed = defaultdict(list), 0
    for name, _, microseconds in calls:
        if (index := indices.get(name)) is None:
            unnamed += microseconds  # of an inlined function, or of a subgraph
            continue
        included = any(subgraphs(graph.nodes[index]))
        times[index].append(microseconds + (0 if included else unnamed))
        unnamed = 0
    return {index: median(microseconds) / 1e6 for index, microseconds in times.items()}
