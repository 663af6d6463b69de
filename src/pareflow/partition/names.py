"""What a name in a plan stands for: a tensor, a node, or a PyTorch module."""

import re
from collections import defaultdict
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate
from typing import NoReturn

from onnx import GraphProto, NodeProto

from pareflow.errors import PareflowError
from pareflow.graph.nodes import all_within, weights_of
from pareflow.models.metadata import MODULE_PATH
from pareflow.partition.graph import Graph


class NameResolver:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def nodes(self, name: str) -> list[int]:
        """Those that a cut at `name` comes after. None come before an input or a weight."""
        if self._graph.has_tensor(name):
            return [self._graph.makers[name]] if name in self._graph.makers else []
        if len(nodes := self._by_name.get(name, [])) > 1:
            raise PareflowError(f"{len(nodes)} nodes are called '{name}'. Name a tensor instead.")
        return nodes or self.modules.get(name) or self.refuse(name, "tensor, node or module")

    def knows(self, name: str) -> bool:
        return self._graph.has_tensor(name) or name in self._by_name or name in self.modules

    def refuse(self, name: str, kind: str) -> NoReturn:
        graph = self._graph
        for index, node in enumerate(graph.nodes):
            if any(name in _names_in(inner) for inner in all_within(node, GraphProto)):
                raise PareflowError(
                    f"'{name}' is inside a subgraph of {graph.label(index)}, which runs as a "
                    f"whole. Cut before that node, or after it at '{node.output[0]}'."
                )
        for function in graph.model.functions:
            if any(name in (node.name, *node.output) for node in all_within(function, NodeProto)):
                raise PareflowError(
                    f"'{name}' is inside the function {function.name}. Cut before or after a call."
                )
        known = [*graph.makers, *graph.required_inputs]
        known += [] if kind == "tensor" else [*self._by_name, *self.modules]
        matches = get_close_matches(name, set(known), n=3, cutoff=0.5)
        hint = " or ".join(f"'{match}'" for match in matches)
        raise PareflowError(
            f"{graph.file} has no {kind} '{name}'. "
            + (f"Did you mean {hint}?" if matches else "`pareflow split --list` shows the cuts.")
        )

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        nodes = defaultdict(list)
        for index, node in enumerate(self._graph.nodes):
            nodes[node.name].append(index)
        return dict(nodes)

    @cached_property
    def modules(self) -> dict[str, list[int]]:
        """The steps of each, by its path. An outer one comes before those inside it."""
        nodes = defaultdict(list)
        for index in self._graph.steps:
            for path in _modules_of(self._graph.nodes[index]):
                nodes[path].append(index)
        return dict(nodes)


def _modules_of(node: NodeProto) -> list[str]:
    """The paths of the PyTorch modules that a node came from, outermost first."""
    notes = [entry.value for entry in node.metadata_props if entry.key == MODULE_PATH]
    paths = re.findall(r"'([^']*)'", notes[0])[1:-1] if notes else []
    # A convolution that took in its BatchNorm has that one's path. Its weight still has its own.
    if notes and node.op_type == "Conv" and node.input[1].endswith(".weight"):
        paths += accumulate(node.input[1].split(".")[:-1], lambda outer, name: f"{outer}.{name}")
    return list(dict.fromkeys(paths))


def _names_in(graph: GraphProto) -> set[str]:
    nodes = [name for node in graph.node for name in (node.name, *node.output)]
    return {*weights_of(graph), *(value.name for value in graph.input), *nodes}
