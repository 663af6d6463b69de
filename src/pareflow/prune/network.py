"""A traced classifier that can be run a little at a time, and the layers in it."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node
from torch.fx.node import map_arg

from pareflow.errors import PareflowError
from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier
from pareflow.prune.layer import BATCH, Layer, Norm
from pareflow.prune.tracing import arguments, operator_name, shape_of, tensor_names, trace
from pareflow.tasks import TASKS

MAX_PATCH = 8192  # a layer's covariance holds the square of this


class Network:
    """Reads the module's tensors as it runs, so it follows changes to their values."""

    def __init__(self, model: Classifier) -> None:
        self.task, program = TASKS[model.card.task], trace(model, BATCH)
        graph, signature = program.graph, program.graph_signature
        tensors, self._names = named_tensors(model.module), tensor_names(program)
        stored: dict[str, Any] = {node: tensors[name] for node, name in self._names.items()}
        for node_name, name in signature.inputs_to_lifted_tensor_constants.items():
            stored[node_name] = program.constants[name]
        for node in graph.find_nodes(op="get_attr"):
            stored[node.name] = program.graph_module.get_submodule(node.target)
        self.stored = {node: stored[node.name] for node in graph.nodes if node.name in stored}
        self._uses = Counter(id(value) for node, value in self.stored.items() for _ in node.users)
        (self.input,) = (node for node in graph.nodes if node.name in signature.user_inputs)
        (self.output,) = graph.output_node().all_input_nodes

        calls = [node for node in graph.nodes if node.op == "call_function"]
        fed = {self.input}  # a layer that sees only constants has nothing to be fitted on
        for node in calls:
            fed.update([node] if fed.intersection(node.all_input_nodes) else [])
        found = (self._layer(node, model.module) for node in calls if node in fed and node.users)
        layers = [layer for layer in found if layer]
        _find_shortcuts(layers, calls)
        self.order = _shortcuts_first(calls, layers)
        self.position = {node: index for index, node in enumerate(self.order)}
        layers.sort(key=lambda layer: self.position[layer.node])
        self.layers = {layer.name: layer for layer in layers}

        with torch.no_grad():
            example = model.example(BATCH)
            stepped, whole = Pass(self, example).finish(), model.module(example)
        if not (stepped - whole).abs().max() <= 1e-3 * whole.abs().max():
            raise PareflowError(
                f"{model.card.source} cannot be run layer by layer: its forward pass is random, or "
                "changes a tensor through a view. It can only be pruned with `repair: none`."
            )

    def _layer(self, node: Node, module: nn.Module) -> Layer | None:
        """The layer at this node, if it is one that can be refitted."""
        if operator_name(node) not in ("conv2d", "linear"):
            return None
        given = arguments(node)
        weight, bias = given["weight"], given["bias"]
        if not self._owned(weight, *([bias] if bias else [])):
            return None
        tensor = self.stored[weight]
        lopsided = given.get("padding") == "same" and any(k % 2 == 0 for k in tensor.shape[2:])
        batched = math.prod(shape_of(node)) % (len(tensor) * BATCH) == 0
        if tensor[0].numel() > MAX_PATCH or lopsided or not batched:
            return None
        weight_name = self._names[weight.name]
        name = weight_name.removesuffix(".weight")
        caller, _ = list(node.meta["nn_module_stack"].values())[-1]
        replaceable = caller == name and _is_plain(module.get_submodule(name))
        layer = Layer(
            name, weight_name, node, node, tensor, self.stored.get(bias), None, replaceable
        )

        follower = _only_user(node)
        if (
            follower
            and operator_name(follower) == "batch_norm"
            and len(shape_of(node)) == tensor.ndim
        ):
            given = arguments(follower)
            parts = [given[key] for key in ("weight", "bias", "running_mean", "running_var")]
            if self._owned(*parts):
                scale, shift, mean, variance = (self.stored[part] for part in parts)
                layer.end, layer.norm = follower, Norm(scale, shift, mean, variance, given["eps"])
        return layer

    def _owned(self, *nodes: Node) -> bool:
        """Whether these are tensors of the module that only one operator reads."""
        return all(
            node in self.stored
            and node.name in self._names
            and self._uses[id(self.stored[node])] == 1
            for node in nodes
        )


class Pass:
    """One batch, part of the way through a network. It holds only what later operators need."""

    def __init__(self, network: Network, images: Tensor) -> None:
        self._network, self._done = network, 0
        self.values: dict[Node, Any] = {network.input: images}

    @property
    def bytes(self) -> int:
        return sum(value.nbytes for value in self.values.values() if isinstance(value, Tensor))

    def run_to(self, stop: int) -> Mapping[Node, Any]:
        """Run the operators before this position in the network's order."""
        network = self._network
        for node in network.order[self._done : stop]:
            positional: list[Any] = list(map_arg(node.args, self._value))
            if _mutates(node):  # the caller may still hold the old value
                positional[0] = positional[0].clone()
            named = map_arg(node.kwargs, self._value)
            self.values[node] = node.target(*positional, **named)  # type: ignore[operator]
            self._done += 1
            for read in node.all_input_nodes:
                if all(network.position.get(user, self._done) < self._done for user in read.users):
                    self.values.pop(read, None)
        return self.values

    def before(self, node: Node) -> Mapping[Node, Any]:
        return self.run_to(self._network.position[node])

    def after(self, node: Node) -> Mapping[Node, Any]:
        return self.run_to(self._network.position[node] + 1)

    def finish(self) -> Tensor:
        scores: Tensor = self.run_to(len(self._network.order))[self._network.output]
        return scores

    def _value(self, node: Node) -> Any:
        return self.values[node] if node in self.values else self._network.stored[node]


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _is_plain(module: nn.Module) -> bool:
    if type(module) is nn.Conv2d:
        return module.padding_mode == "zeros" and not isinstance(module.padding, str)
    return type(module) is nn.Linear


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
            for read in (
                *node.all_input_nodes,
                *([layer.shortcut] if layer and layer.shortcut else []),
            ):
                schedule(read)
            order.update(dict.fromkeys([node, layer.end if layer else node]))

    for node in calls:
        schedule(node)
    return list(order)
