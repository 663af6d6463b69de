"""Parts from their inputs and outputs, as they are written for `onnx.utils.extract_model`."""

from collections.abc import Iterator

from pareflow.errors import PareflowError, some_of
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Layout, Part, lay_out
from pareflow.partition.names import NameResolver
from pareflow.partition.plan import PartEnds


def lay_out_explicit(graph: Graph, plan: list[PartEnds]) -> Layout:
    owners: dict[int, int] = {}
    for number, ends in enumerate(plan):
        inputs, outputs = ends.inputs, ends.outputs
        for name in (*inputs, *outputs):
            if not graph.has_tensor(name):
                NameResolver(graph).refuse(name, "tensor")
        sources = [graph.makers[name] for name in inputs if name in graph.makers]
        if gap := graph.ancestors(sources, stop=owners) - graph.preparing:
            raise PareflowError(
                f"The parts do not meet: no part before part {number + 1} computes "
                f"{graph.labels(gap)}, which its inputs need."
            )
        made = [name for name in outputs if name not in inputs and name in graph.makers]
        claimed = _between(graph, {*inputs}, made) | {graph.makers[name] for name in made}
        if overlap := claimed & owners.keys() - graph.preparing:
            raise PareflowError(
                f"The parts overlap: part {number + 1} would compute {graph.labels(overlap)} again."
            )
        found = graph.ancestors((graph.makers[name] for name in made), stop=owners)
        owners |= dict.fromkeys(found, number)
    if rest := [index for index in graph.steps if index not in owners]:
        raise PareflowError(
            f"The parts do not meet the model's outputs: no part computes {graph.labels(rest)}."
        )
    parts = lay_out(graph, owners, [ends.outputs for ends in plan])
    return parts, list(_additions(plan, parts))


def _additions(plan: list[PartEnds], parts: list[Part]) -> Iterator[str]:
    """A note for each part that needed more than the plan gave it."""
    for number, (given, part) in enumerate(zip(plan, parts, strict=True), 1):
        for side in ("inputs", "outputs"):
            if added := [name for name in getattr(part, side) if name not in getattr(given, side)]:
                yield f"Added to the {side} of part {number}: {some_of(added, 20)}."


def _between(graph: Graph, inputs: set[str], outputs: list[str]) -> set[int]:
    """The nodes on a path from one of `inputs` to one of `outputs` that passes no other input."""
    behind, waiting = set(), list(outputs)
    while waiting:
        name = waiting.pop()
        if name not in inputs and name in graph.makers and graph.makers[name] not in behind:
            behind.add(graph.makers[name])
            waiting += graph.reads[graph.makers[name]]
    # A weight named as an input says nothing of where a part begins.
    starts = {
        n for n in inputs if n not in graph.weights and graph.makers.get(n) not in graph.preparing
    }
    between: set[int] = set()
    for index in sorted(behind):
        if any(name in starts or graph.makers.get(name) in between for name in graph.reads[index]):
            between.add(index)
    return between
