"""From each node's part to each part's inputs, outputs and weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pareflow.errors import PareflowError
from pareflow.partition.graph import Graph


@dataclass
class Part:
    nodes: list[int] = field(default_factory=list)
    # The keys of these are the names, in order.
    inputs: dict[str, None] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)
    weights: dict[str, None] = field(default_factory=dict)  # with other parts' Constant nodes


Layout = tuple[list[Part], list[str]]  # and notes on what pareflow decided


def lay_out(
    graph: Graph, owners: Mapping[int, int], named: Sequence[Collection[str]]
) -> list[Part]:
    """`owners` has nodes' parts. `named` has each part's outputs, even if nothing reads them."""
    owners, parts = _completed(graph, owners), [Part() for _ in named]
    for number, names in enumerate(named):
        own = [name for name in names if owners.get(graph.makers.get(name, -1)) == number]
        parts[number].outputs = dict.fromkeys(own)

    def fetch(name: str, number: int) -> None:
        maker = graph.makers.get(name)
        if maker is None:
            (parts[number].weights if name in graph.weights else parts[number].inputs)[name] = None
        elif owners[maker] != number and maker in graph.constants:
            parts[number].weights[name] = None
        elif owners[maker] != number:
            parts[number].inputs[name] = parts[owners[maker]].outputs[name] = None

    for index, names in enumerate(graph.reads):
        parts[owners[index]].nodes.append(index)
        for name in names:
            fetch(name, owners[index])
    for name in graph.outputs:
        number = owners[graph.makers[name]] if name in graph.makers else len(parts) - 1
        fetch(name, number)  # an output may be an input or a weight, passed straight through
        parts[number].outputs[name] = None
    for number, part in enumerate(parts, 1):
        if not part.outputs or not any(i in graph.live for i in part.nodes):
            raise PareflowError(f"Part {number} would be empty: it computes nothing that is used.")
    return parts


def _completed(graph: Graph, given: Mapping[int, int]) -> dict[int, int]:
    """A node with no part follows its inputs. One that prepares a weight goes to its first use."""
    owners, last = dict(given), max(given.values(), default=0)
    for index, parents in enumerate(graph.parents):
        if index not in graph.preparing:
            steps = [parent for parent in parents if parent not in graph.preparing]
            latest = max((owners[parent] for parent in steps), default=0)
            if owners.setdefault(index, latest) < latest:
                late = [parent for parent in steps if owners[parent] == latest]
                raise PareflowError(
                    f"The parts are out of order: {graph.label(index)}, in part "
                    f"{owners[index] + 1}, needs {graph.labels(late)}, in part {latest + 1}."
                )
    for index in reversed(range(len(graph.nodes))):
        number = owners.setdefault(index, last)
        for parent in graph.parents[index]:
            if parent in graph.preparing:
                owners[parent] = min(owners.get(parent, number), number)
    return owners
