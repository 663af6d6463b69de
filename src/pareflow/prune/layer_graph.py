"""A traced classifier that can be run a little at a time, and the layers in it."""

import math
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from pareflow.errors import PareflowError
from pareflow.prune.layer import Layer, Norm
from pareflow.prune.tracing import BATCH, Trace, arguments, operator_name, shape_of

MAX_PATCH = 8192  # a layer's covariance holds the square of this


class LayerGraph:
    """Its operators in an order to run them in, and the layers that can be refitted."""

    def __init__(self, trace: Trace) -> None:
        model, graph = trace.model, trace.graph
        self.trace, self.model = trace, model
        self._uses = Counter(id(value) for node, value in trace.stored.items() for _ in node.users)
        (self.output,) = graph.output_node().all_input_nodes
        calls = [node for node in graph.nodes if node.op == "call_function"]
        fed = {trace.input}  # a layer that sees only constants has nothing to be fitted on
        for node in calls:
            fed.update([node] if fed.intersection(node.all_input_nodes) else [])
        layers = [self._layer(node) for node in calls if node in fed and self._is_layer(node)]
        _find_shortcuts(layers, calls)
        self.order = _shortcuts_first(calls, layers)
        self.position = {node: index for index, node in enumerate(self.order)}
        layers.sort(key=lambda layer: self.position[layer.node])
        self.layers = {layer.name: layer for layer in layers}

        with torch.no_grad():
            example = model.example(BATCH)
            stepped, whole = ForwardPass(self, example).finish(), model.module(example)
        if not (stepped - whole).abs().max() <= 1e-3 * whole.abs().max():
            raise PareflowError(
                f"{model.card.source} cannot be run layer by layer: its forward pass is random, or "
                "changes a tensor through a view. It can only be pruned with `repair: none`."
            )

    def _is_layer(self, node: Node) -> bool:
        if operator_name(node) not in ("conv2d", "linear") or not node.users:
            return False
        given = arguments(node)
        if not self._owned(given["weight"], *filter(None, [given["bias"]])):
            return False
        weight = self.trace.stored[given["weight"]]
        lopsided = given.get("padding") == "same" and any(k % 2 == 0 for k in weight.shape[2:])
        batched = math.prod(shape_of(node)) % (len(weight) * BATCH) == 0
        return weight[0].numel() <= MAX_PATCH and batched and not lopsided

    def _layer(self, node: Node) -> Layer:
        """With the BatchNorm that follows it, if one does."""
        layer, after = Layer(node, self.trace), _only_user(node)
        if after and operator_name(after) == "batch_norm":
            *parts, eps = itemgetter(*Norm._fields)(arguments(after))
            if self._owned(*parts) and len(shape_of(node)) == layer.weight.ndim:
                layer.end, layer.norm = after, Norm._make([*map(self.trace.stored.get, parts), eps])
        return layer

    def _owned(self, *nodes: Node) -> bool:
        """Whether these are tensors of the module that only one operator reads."""
        names, stored = self.trace.names, self.trace.stored
        return all(node in names and self._uses[id(stored[node])] == 1 for node in nodes)


class ForwardPass:
    """One batch, part of the way through a network. It holds only what later operators need."""

    def __init__(self, graph: LayerGraph, images: Tensor) -> None:
        self._graph, self._done = graph, 0
        self.values: dict[Node, Any] = {graph.trace.input: images}

    @property
    def bytes(self) -> int:
        return sum(value.nbytes for value in self.values.values() if isinstance(value, Tensor))

    def run_to(self, stop: int) -> Mapping[Node, Any]:
        """Run the operators before this position in the network's order."""
        graph = self._graph
        for node in graph.order[self._done : stop]:
            positional: list[Any] = list(map_arg(node.args, self._value))
            if _mutates(node):  # the caller may still hold the old value
                positional[0] = positional[0].clone()
            named = map_arg(node.kwargs, self._value)
            self.values[node] = node.target(*positional, **named)  # type: ignore[operator]
            self._done += 1
            for read in node.all_input_nodes:
                if all(graph.position.get(user, self._done) < self._done for user in read.users):
                    self.values.pop(read, None)
        return self.values

    def before(self, node: Node) -> Mapping[Node, Any]:
        return self.run_to(self._graph.position[node])

    def after(self, node: Node) -> Mapping[Node, Any]:
        return self.run_to(self._graph.position[node] + 1)

    def finish(self) -> Tensor:
        scores: Tensor = self.run_to(len(self._graph.order))[self._graph.output]
        return scores

    def _value(self, node: Node) -> Any:
        return self.values[node] if node in self.values else self._graph.trace.stored[node]


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _find_shortcuts(layers: list[Layer], calls: list[Node]) -> None:
    """Of the layers that meet in a sum, the deepest answers for the whole of it."""
    depth: dict[Node, int] = {}
    for node in calls:
        depth[node] = 1 + max((depth.get(read, 0) for read in node.all_input_nodes), default=0)
    claimed = set()
    for layer in sorted(layers, key=lambda layer: -depth[layer.end]):
        follower = _only_user(layer.end)
        if follower and operator_name(follower) == "add" and follower not in claimed:
            others = [read for read in follower.all_input_nodes if read is not layer.end]
            plain_sum = len(others) == 1 and arguments(follower)["alpha"] == 1
            if plain_sum and others[0] in depth and shape_of(others[0]) == shape_of(layer.end):
                claimed.add(follower)
                layer.shortcut, follower = others[0], _only_user(follower)
        if follower and operator_name(follower) in ("relu", "relu6", "hardtanh"):
            layer.rectified = arguments(follower).get("min_val", 0) == 0


def _shortcuts_first(calls: list[Node], layers: list[Layer]) -> list[Node]:
    """The traced order, but with each layer after its shortcut and right before its BatchNorm."""
    at = {layer.node: layer for layer in layers}
    order: dict[Node, None] = {}

    def schedule(node: Node) -> None:
        if node.op == "call_function" and node not in order:
            layer = at.get(node)
            shortcut = [layer.shortcut] if layer and layer.shortcut else []
            for read in node.all_input_nodes + shortcut:
                schedule(read)
            order.update(dict.fromkeys([node, layer.end if layer else node]))

    for node in calls:
        schedule(node)
    return list(order)
