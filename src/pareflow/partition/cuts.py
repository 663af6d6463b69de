"""Parts from cuts: each has what its cut depends on, and no earlier part has."""

from pathlib import Path

from pareflow.errors import PareflowError, some_of
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Layout, lay_out
from pareflow.partition.names import NameResolver


def lay_out_cuts(graph: Graph, cuts: list[list[str]]) -> Layout:
    names, owners = NameResolver(graph), dict[int, int]()
    ends = [[index for name in cut for index in names.nodes(name)] for cut in cuts]
    for number, (cut, nodes) in enumerate(zip(cuts, ends, strict=True)):
        if (found := graph.ancestors(nodes, stop=owners)) <= graph.constants:
            if earlier := [owners[index] for index in nodes if index in owners]:
                raise PareflowError(
                    f"The cuts are out of order, or repeat: {some_of(cut)} is computed by the time "
                    f"of {some_of(cuts[max(earlier)])}, so part {number + 1} would be empty."
                )
            raise PareflowError(
                f"Part {number + 1} would be empty: {some_of(cut)} is an input or a weight."
            )
        owners |= dict.fromkeys(found, number)
    if not (rest := [index for index in graph.steps if index not in owners]):
        raise PareflowError(
            f"The last part would be empty: nothing is left to compute after {some_of(cuts[-1])}."
        )
    return lay_out(graph, owners | dict.fromkeys(rest, len(cuts)), [*cuts, []]), []


def are_for_another_model(cuts: list[list[str]], file: Path) -> bool:
    """Whether they name nothing in this one. With only some names unknown, those are mistakes."""
    names = NameResolver(Graph(file))
    return bool(cuts) and not any(names.knows(name) for cut in cuts for name in cut)
