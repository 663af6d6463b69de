"""Parts from cuts: each has what its cut depends on, and no earlier part has."""

from pareflow.errors import PareflowError, some_of
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Assignment
from pareflow.partition.names import Names
from pareflow.partition.plan import Cuts, Plan


def assign_cuts(graph: Graph, cuts: list[list[str]]) -> Assignment:
    names, owners = Names(graph), dict[int, int]()
    ends = [[index for name in cut for index in names.nodes(name)] for cut in cuts]
    for number, (cut, nodes) in enumerate(zip(cuts, ends, strict=True)):
        found = graph.ancestors(nodes, stop=owners)
        if all(graph.nodes[index].op_type == "Constant" for index in found):
            raise PareflowError(
                _why_empty(number, cut, [owners[i] for i in nodes if i in owners], cuts)
            )
        owners |= dict.fromkeys(found, number)
    if not (rest := [index for index in graph.steps if index not in owners]):
        raise PareflowError(
            f"The last part would be empty: nothing is left to compute after {some_of(cuts[-1])}."
        )
    return Assignment(owners | dict.fromkeys(rest, len(cuts)), [*cuts, []])


def is_for_another_model(plan: Plan, graph: Graph) -> bool:
    """Whether it names nothing in this one. With only some names unknown, those are mistakes."""
    names = Names(graph)
    return isinstance(plan, Cuts) and not any(names.knows(n) for cut in plan.names for n in cut)


def _why_empty(number: int, cut: list[str], earlier: list[int], cuts: list[list[str]]) -> str:
    if not earlier:
        return f"Part {number + 1} would be empty: {some_of(cut)} is an input or a weight."
    return (
        f"The cuts are out of order, or repeat: {some_of(cut)} is computed by the time of "
        f"{some_of(cuts[max(earlier)])}, so part {number + 1} would be empty."
    )
