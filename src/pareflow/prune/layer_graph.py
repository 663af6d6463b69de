"""A traced classifier that can be run a little at a time, and the layers in it."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node
from torch.fx.node import map_arg

from pareflow.errors import PareflowError
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import half_precision
from pareflow.prune.layer import Grid, Layer, Norm, Shortcut
from pareflow.prune.tracing import BATCH, Trace, arguments, only_user, operator_name, shape_of

MAX_PATCH = 8192  # a layer's covariance holds the square of this
# A lighter network gains little time from bfloat16, and the lightest are sensitive to it.
_LEAST_MACS_FOR_HALF = 10**9


class LayerGraph:
    """Its operators in an order to run them in, and the layers that can be refitted."""

    def __init__(self, trace: Trace) -> None:
        model, graph, self._is_heavy = trace.model, trace.graph, False
        self.trace, self.model = trace, model
        self._uses = Counter(id(value) for node, value in trace.stored.items() for _ in node.users)
        (self.output,) = graph.output_node().all_input_nodes
        calls = [node for node in graph.nodes if node.op == "call_function"]
        fed = {trace.input}  # a layer that sees only constants has nothing to be fitted on
        for node in calls:
            fed.update([node] if fed.intersection(node.all_input_nodes) else [])
        layers = [self._layer(node) for node in calls if node in fed and self._is_layer(node)]
        _find_shortcuts(layers, calls, trace.stored)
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
        self._is_heavy = model.cost().macs >= _LEAST_MACS_FOR_HALF

    def precision(self) -> torch.autocast:
        """What it is run in, to measure or to refit it."""
        return half_precision(self.model.device, self._is_heavy)

    @property
    def dtype(self) -> torch.dtype:
        """Of its layers' outputs, at that precision."""
        with self.precision():
            is_half = torch.is_autocast_enabled(self.model.device.type)
        return torch.bfloat16 if is_half else torch.float32

    @torch.no_grad()
    def grids_in(self, scaled: Classifier) -> dict[str, Grid]:
        """Of its layers in the same model at another scale, without tracing that."""
        if scaled is self.model:
            return {name: layer.grid for name, layer in self.layers.items()}
        # A layer that is run as a function goes unseen, and so is credited with no saving.
        grids = dict.fromkeys(self.layers, Grid((0, 0), (0, 0)))

        def note(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            grids[name] = self.layers[name].grid_of(inputs[0].shape, output.shape, batch=1)

        with ExitStack() as hooks:
            for name, module in scaled.module.named_modules():
                if name in self.layers and isinstance(module, nn.Conv2d | nn.Linear):
                    hooks.enter_context(module.register_forward_hook(partial(note, name)))
            scaled.module(scaled.example(1))
        return grids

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
        layer, after = Layer(node, self.trace), only_user(node)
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
        self._graph, self._precision, self._done = graph, graph.precision(), 0
        images = images.contiguous(memory_format=torch.channels_last)  # as oneDNN likes them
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
            with self._precision:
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
        return scores.float()

    def _value(self, node: Node) -> Any:
        return self.values[node] if node in self.values else self._graph.trace.stored[node]


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _find_shortcuts(layers: list[Layer], calls: list[Node], stored: Mapping[Node, Any]) -> None:
    """Of the layers that meet in a sum, the deepest answers for the whole of it."""
    depth: dict[Node, int] = {}
    for node in calls:
        depth[node] = 1 + max((depth.get(read, 0) for read in node.all_input_nodes), default=0)
    claimed = set()
    for layer in sorted(layers, key=lambda layer: -depth[layer.end]):
        follower, shortcut = only_user(layer.end), _shortcut(layer, stored)
        if shortcut and shortcut.source in depth and shortcut.sum not in claimed:
            claimed.add(shortcut.sum)
            layer.shortcut = shortcut
            follower = only_user(shortcut.sum) if shortcut.scale is None else None
        if follower and operator_name(follower) in ("relu", "relu6", "hardtanh"):
            layer.rectified = arguments(follower).get("min_val", 0) == 0


def _shortcut(layer: Layer, stored: Mapping[Node, Any]) -> Shortcut | None:
    """Also beyond the permutation and the layer scale that ConvNeXt has."""
    branch, axes, scale = layer.end, None, None
    if (user := only_user(branch)) and operator_name(user) == "permute":
        branch, axes = user, arguments(user)["dims"]
    if (user := only_user(branch)) and operator_name(user) == "mul":
        factor = _other_operand(user, branch)
        if factor and operator_name(factor) == "reshape":
            factor = factor.all_input_nodes[0]
        if factor and factor in stored and stored[factor].numel() == layer.outputs:
            branch, scale = user, stored[factor]
    if (user := only_user(branch)) and operator_name(user) == "add":
        source = _other_operand(user, branch)
        if source and shape_of(source) == shape_of(branch) and arguments(user)["alpha"] == 1:
            return Shortcut(source, user, axes, scale)
    return None


def _other_operand(node: Node, known: Node) -> Node | None:
    return next((read for read in node.all_input_nodes if read is not known), None)


def _shortcuts_first(calls: list[Node], layers: list[Layer]) -> list[Node]:
    """The traced order, but with each layer after its shortcut and right before its BatchNorm."""
    at = {layer.node: layer for layer in layers}
    order: dict[Node, None] = {}

    def schedule(node: Node) -> None:
        if node.op == "call_function" and node not in order:
            layer = at.get(node)
            shortcut = [layer.shortcut.source] if layer and layer.shortcut else []
            for read in node.all_input_nodes + shortcut:
                schedule(read)
            order.update(dict.fromkeys([node, layer.end if layer else node]))

    for node in calls:
        schedule(node)
    return list(order)
