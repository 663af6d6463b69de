"""Which slices of which tensors are one channel, and so must be removed together.

Every position along every axis of every tensor gets a number. Each operator then says which
numbers are the same channel: a shortcut ties its two sides, a concatenation lines them up. An
operator with no rule here fixes whatever it touches, so it costs pruning and never correctness.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.fx import Node

from pareflow.prune.tracing import Trace, arguments, operator_name, shape_of

Channels = NDArray[np.int64]
Mask = NDArray[np.bool_]  # by channel
Axes = tuple[Channels, ...]  # of one tensor: for each axis, the channel at each position

_Rule = Callable[..., Any]
_RULES: dict[str, _Rule] = {}  # by operator

FIXED = 0  # the channel of every position that must stay


@dataclass
class Coupling:
    count: int = 1
    tensors: dict[str, Axes] = field(default_factory=dict)  # parameters and buffers, by name
    # The weights of convolutions and linear layers, in running order. Axis 0 holds the filters.
    filters: list[str] = field(default_factory=list)
    depthwise: set[str] = field(default_factory=set)  # those that lose a group with each channel
    # Groups × channels that are normalised or split together. Each must keep as many.
    even_groups: list[Channels] = field(default_factory=list)
    # For a grouped convolution's weight, axis 1 means other channels in each group.
    grouped_inputs: dict[str, Channels] = field(default_factory=dict)

    def mask(self, sets: Iterable[Channels]) -> Mask:
        return np.isin(np.arange(self.count), [channel for each in sets for channel in each])

    def convolved_groups(self) -> list[Channels]:
        """As `even_groups`, on both sides of each grouped convolution."""
        return [
            groups
            for name, inputs in self.grouped_inputs.items()
            for groups in (inputs, self.tensors[name][0].reshape(len(inputs), -1))
        ]

    def renumbered(self, channel: Channels) -> "Coupling":
        return Coupling(
            count=int(channel.max()) + 1,
            tensors={name: tuple(channel[a] for a in axes) for name, axes in self.tensors.items()},
            filters=list(dict.fromkeys(self.filters)),
            depthwise=self.depthwise,
            even_groups=[channel[groups] for groups in self.even_groups],
            grouped_inputs={name: channel[groups] for name, groups in self.grouped_inputs.items()},
        )


def coupling_in(trace: Trace) -> Coupling:
    tracer = _Tracer(trace.names)
    for node in trace.graph.nodes:
        tracer.visit(node)
    return tracer.result()


def components(count: int, first: Channels, second: Channels) -> Channels:
    """Number the sets that pairs `(first[i], second[i])` join. The set that holds 0 is 0."""
    edges = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(edges, directed=False)[1], np.int64)


def by_place(places: Iterable[Channels]) -> dict[tuple[int, ...], Channels]:
    """The free channels, in sets that lie in the very same places, by those places' numbers."""
    found, sets = defaultdict(list), defaultdict(list)
    for number, channels in enumerate(places):
        for channel in channels[channels != FIXED].tolist():
            found[channel].append(number)
    for channel, numbers in found.items():
        sets[tuple(numbers)].append(channel)
    return {numbers: np.array(channels) for numbers, channels in sets.items()}


def _fixed(size: int) -> Channels:
    return np.full(size, FIXED, np.int64)


def _rule_for(operators: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operators.split(), rule))
        return rule

    return register


class _Tracer:
    def __init__(self, names: dict[Node, str]) -> None:
        self._names, self._found = names, Coupling()
        self._ties = [(_fixed(1), _fixed(1))]
        self._axes: dict[Node, Any] = {}  # Axes, or a list of them for several results

    def visit(self, node: Node) -> None:
        if node in self._names:
            self._axes[node] = self._stored(self._names[node], shape_of(node))
        elif node.target is operator.getitem and node.all_input_nodes[0] in self._axes:
            self._axes[node] = self._axes[node.all_input_nodes[0]][node.args[1]]
        elif node.op == "output" or node.meta.get("val") is not None:
            pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
            rule = _Tracer.broadcast if pointwise else _RULES.get(operator_name(node))
            axes = rule(self, node, **arguments(node)) if rule else None
            self._axes[node] = self._unknown(node) if axes is None else axes

    def result(self) -> Coupling:
        ties = map(np.concatenate, zip(*self._ties, strict=True))
        return self._found.renumbered(components(self._found.count, *ties))

    def _stored(self, name: str, shape: tuple[int, ...]) -> Axes:
        found = self._found
        if name not in found.tensors:
            numbers = found.count + np.arange(sum(shape))
            found.tensors[name] = tuple(np.split(numbers, np.cumsum(shape))[:-1]) if shape else ()
            found.count += len(numbers)
        return found.tensors[name]

    def _tie(self, first: Channels, *others: Channels) -> Channels:
        self._ties += [(first, other) for other in others]
        return first

    def _fix(self, *axes: Channels) -> None:
        self._ties += [(axis, _fixed(len(axis))) for axis in axes]

    def _unknown(self, node: Node) -> Any:
        for argument in node.all_input_nodes:
            axes = self._axes.get(argument, ())
            for tensor in axes if isinstance(axes, list) else [axes]:
                self._fix(*tensor)

        def all_fixed(value: object) -> Axes:
            return tuple(map(_fixed, getattr(value, "shape", ())))

        value = node.meta.get("val")
        return list(map(all_fixed, value)) if isinstance(value, list | tuple) else all_fixed(value)

    # The rules. Each returns the result's axes, or None where it does not apply after all.

    def _layer(self, weight: Node, bias: Node | None) -> Channels:
        """Record a layer, and return its output channels."""
        self._found.filters.append(self._names[weight])
        return self._tie(self._axes[weight][0], *(self._axes[bias] if bias else ()))

    @_rule_for("linear")
    def linear(self, node: Node, input: Node, weight: Node, bias: Node | None) -> Axes | None:
        if weight not in self._names:
            return None
        *leading, features = self._axes[input]
        self._tie(features, self._axes[weight][1])
        return (*leading, self._layer(weight, bias))

    @_rule_for("conv1d conv2d")
    def convolution(
        self, node: Node, input: Node, weight: Node, bias: Node | None, groups: int, **_: Any
    ) -> Axes | None:
        if weight not in self._names or len(shape_of(input)) != len(shape_of(weight)):
            return None
        batch, channels, *spatial = self._axes[input]
        outputs, name = self._layer(weight, bias), self._names[weight]
        if groups == 1:
            self._tie(channels, self._axes[weight][1])
        elif groups == len(channels):
            self._tie(outputs, channels.repeat(len(outputs) // groups))
            self._found.depthwise.add(name)
        else:
            first_use = self._found.grouped_inputs.setdefault(name, channels.reshape(groups, -1))
            self._tie(channels, first_use.ravel())
        self._fix(*spatial)
        return (batch, outputs, *map(_fixed, shape_of(node)[2:]))

    @_rule_for("batch_norm instance_norm group_norm prelu")
    def per_channel(self, node: Node, input: Node, num_groups: int = 0, **_: Any) -> Axes:
        """Normalisation and PReLU, whose vectors run along axis 1."""
        axes: Axes = self._axes[input]
        vectors = [self._axes[vector][0] for vector in node.all_input_nodes if vector is not input]
        self._tie(axes[1], *(vector for vector in vectors if len(vector) > 1))
        if num_groups:
            self._found.even_groups.append(axes[1].reshape(num_groups, -1))
        return axes

    # With the activations that some torch does not tag as pointwise.
    @_rule_for("expand expand_as")
    @_rule_for("elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu6 selu")
    def broadcast(self, node: Node, **_: Any) -> Axes | None:
        operands = [self._axes.get(operand, ()) for operand in node.all_input_nodes]
        if not isinstance(node.meta["val"], torch.Tensor):
            return None
        result = []
        for axis, size in enumerate(shape_of(node), start=-len(shape_of(node))):
            full = [a[axis] for a in operands if -axis <= len(a) and len(a[axis]) == size]
            result.append(self._tie(*full) if full else _fixed(size))
        return tuple(result)

    @_rule_for("layer_norm rms_norm")
    def layer_norm(self, node: Node, input: Node, **_: Any) -> Any:
        self._found.even_groups.append(self._axes[input][-1][np.newaxis])
        return self.broadcast(node)

    @_rule_for("max_pool1d avg_pool1d adaptive_max_pool1d adaptive_avg_pool1d")
    @_rule_for("max_pool2d avg_pool2d adaptive_max_pool2d adaptive_avg_pool2d")
    @_rule_for("upsample_nearest2d upsample_bilinear2d pad slice softmax log_softmax")
    @_rule_for("dropout feature_dropout alias clone contiguous detach to")
    def resize(self, node: Node, input: Node, **_: Any) -> Any:
        """Pooling, padding, slicing and the like pass on the axes whose size they leave alone."""
        value = node.meta["val"]
        with_indices = not isinstance(value, torch.Tensor)
        shape = (value[0] if with_indices else value).shape
        pairs = list(zip(self._axes[input], shape, strict=True))
        self._fix(*(axis for axis, size in pairs if len(axis) != size))
        axes = tuple(axis if len(axis) == size else _fixed(size) for axis, size in pairs)
        return [axes, axes] if with_indices else axes

    @_rule_for("mean sum amax amin max min var std linalg_vector_norm")
    def reduce(
        self, node: Node, input: Node, dim: Any = None, keepdim: bool = False, **_: Any
    ) -> Any:
        axes = self._axes[input]
        if dim is None or dim == [] or not axes or len(node.all_input_nodes) > 1:
            return None
        gone = np.atleast_1d(dim) % len(axes)
        left = tuple(
            _fixed(1) if index in gone else axis
            for index, axis in enumerate(axes)
            if keepdim or index not in gone
        )
        return left if isinstance(node.meta["val"], torch.Tensor) else [left, left]

    @_rule_for("cat concat concatenate")
    def concatenate(self, node: Node, tensors: list[Node], dim: int) -> Axes | None:
        parts, rank = [self._axes[tensor] for tensor in tensors], len(shape_of(node))
        if any(len(part) != rank for part in parts):
            return None
        return tuple(
            np.concatenate(axes) if index == dim % rank else self._tie(*axes)
            for index, axes in enumerate(zip(*parts, strict=True))
        )

    @_rule_for("chunk")
    def chunk(self, node: Node, input: Node, chunks: int, dim: int) -> list[Axes] | None:
        axes = self._axes[input]
        dim %= len(axes)
        if len(axes[dim]) % chunks:
            return None
        pieces = axes[dim].reshape(chunks, -1)
        self._found.even_groups.append(pieces)
        return [(*axes[:dim], piece, *axes[dim + 1 :]) for piece in pieces]

    @_rule_for("select")
    def select(self, node: Node, input: Node, dim: int, **_: Any) -> Axes:
        axes = list(self._axes[input])
        self._fix(axes.pop(dim))
        return tuple(axes)

    @_rule_for("permute")
    def permute(self, node: Node, input: Node, dims: list[int]) -> Axes:
        return tuple(self._axes[input][dim] for dim in dims)

    @_rule_for("transpose")
    def transpose(self, node: Node, input: Node, dim0: int, dim1: int) -> Axes:
        axes = list(self._axes[input])
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        return tuple(axes)

    @_rule_for("view reshape flatten squeeze unsqueeze")
    def reshape(self, node: Node, input: Node, **_: Any) -> Axes:
        """An axis survives if it is kept or merged with fixed ones, but not if it is split."""
        axes, shape = self._axes[input], shape_of(node)
        starts = np.cumprod([1, *map(len, axes)])  # each axis spans starts[i] to starts[i + 1]
        result, lost = [], set(range(len(axes)))
        for position, size in enumerate(shape):
            start = math.prod(shape[:position])
            merged = [i for i in lost if start <= starts[i] < starts[i + 1] <= start * size]
            free = [i for i in merged if axes[i].any()]
            if len(free) == 1 and math.prod(len(axes[i]) for i in merged) == size:
                (i,) = free
                inner = start * size // starts[i + 1]
                result.append(np.tile(axes[i].repeat(inner), starts[i] // start))
                lost.remove(i)
            else:
                result.append(_fixed(size))
        self._fix(*(axes[i] for i in lost))
        return tuple(result)
