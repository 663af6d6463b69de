"""Which slices of which tensors are one channel, and so must be removed together.

Every position along every axis of every tensor gets a number. Each operator then says which
numbers are the same channel: a shortcut ties its two sides, a concatenation lines them up. An
operator with no rule here fixes whatever it touches, so it costs pruning and never correctness.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.fx import Node

from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier
from pareflow.prune.tracing import arguments, operator_name, shape_of, tensor_names, trace

Channels = NDArray[np.int64]
Axes = tuple[Channels, ...]  # of one tensor: for each axis, the channel at each position

FIXED = 0  # the channel of every position that must stay


@dataclass
class Coupling:
    count: int = 1
    tensors: dict[str, Axes] = field(default_factory=dict)  # parameters and buffers, by name
    # The weights of convolutions and linear layers, in running order. Axis 0 holds the filters.
    filters: list[str] = field(default_factory=list)
    depthwise: set[str] = field(default_factory=set)
    # Groups × channels that are convolved or normalised together. Each must keep as many.
    even_groups: list[Channels] = field(default_factory=list)
    # For a grouped convolution's weight, axis 1 means other channels in each group.
    grouped_inputs: dict[str, Channels] = field(default_factory=dict)


def trace_coupling(model: Classifier) -> Coupling:
    program = trace(model, batch=2)
    tracer = _Tracer(tensor_names(program), named_tensors(model.module))
    for node in program.graph.nodes:
        tracer.visit(node)
    return tracer.result()


def components(count: int, first: Channels, second: Channels) -> Channels:
    """Number the sets that pairs `(first[i], second[i])` join. The set that holds 0 is 0."""
    edges = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(edges, directed=False)[1], np.int64)


def _fixed(size: int) -> Channels:
    return np.full(size, FIXED, np.int64)


class _Tracer:
    def __init__(self, names: dict[str, str], tensors: dict[str, torch.Tensor]) -> None:
        self._found = Coupling()
        self._ties = [(_fixed(1), _fixed(1))]
        self._axes: dict[Node, Any] = {}  # Axes, or a list of them for several results
        first_names: dict[int, str] = {}
        for name, tensor in tensors.items():
            first_names.setdefault(id(tensor), name)
        # A tensor that two layers share goes by one name.
        self._names = {node: first_names[id(tensors[name])] for node, name in names.items()}

    def visit(self, node: Node) -> None:
        if node.name in self._names:
            self._axes[node] = self._stored(self._names[node.name], shape_of(node))
        elif node.target is operator.getitem and node.all_input_nodes[0] in self._axes:
            self._axes[node] = self._axes[node.all_input_nodes[0]][node.args[1]]
        elif node.op == "output" or node.meta.get("val") is not None:
            rule = _rule_for(node)
            axes = rule(self, node, **arguments(node)) if rule else None
            self._axes[node] = self._unknown(node) if axes is None else axes

    def result(self) -> Coupling:
        found = self._found
        channel = components(found.count, *map(np.concatenate, zip(*self._ties, strict=True)))
        return Coupling(
            count=int(channel.max()) + 1,
            tensors={name: tuple(channel[a] for a in axes) for name, axes in found.tensors.items()},
            filters=list(dict.fromkeys(found.filters)),
            depthwise=found.depthwise,
            even_groups=[channel[groups] for groups in found.even_groups],
            grouped_inputs={name: channel[groups] for name, groups in found.grouped_inputs.items()},
        )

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
        self._found.filters.append(self._names[weight.name])
        return self._tie(self._axes[weight][0], *(self._axes[bias] if bias else ()))

    def linear(self, node: Node, input: Node, weight: Node, bias: Node | None) -> Axes | None:
        if weight.name not in self._names:
            return None
        *leading, features = self._axes[input]
        self._tie(features, self._axes[weight][1])
        return (*leading, self._layer(weight, bias))

    def convolution(
        self, node: Node, input: Node, weight: Node, bias: Node | None, groups: int, **_: Any
    ) -> Axes | None:
        if weight.name not in self._names or len(shape_of(input)) != len(shape_of(weight)):
            return None
        batch, channels, *spatial = self._axes[input]
        outputs, name = self._layer(weight, bias), self._names[weight.name]
        if groups == 1:
            self._tie(channels, self._axes[weight][1])
        elif groups == len(channels):
            self._tie(outputs, channels.repeat(len(outputs) // groups))
            self._found.depthwise.add(name)
        else:
            first_use = self._found.grouped_inputs.setdefault(name, channels.reshape(groups, -1))
            self._tie(channels, first_use.ravel())
            self._found.even_groups += [first_use, outputs.reshape(groups, -1)]
        self._fix(*spatial)
        return (batch, outputs, *map(_fixed, shape_of(node)[2:]))

    def per_channel(self, node: Node, input: Node, num_groups: int = 0, **_: Any) -> Axes:
        """Normalisation and PReLU, whose vectors run along axis 1."""
        axes: Axes = self._axes[input]
        vectors = [self._axes[vector][0] for vector in node.all_input_nodes if vector is not input]
        self._tie(axes[1], *(vector for vector in vectors if len(vector) > 1))
        if num_groups:
            self._found.even_groups.append(axes[1].reshape(num_groups, -1))
        return axes

    def broadcast(self, node: Node, **_: Any) -> Axes | None:
        operands = [self._axes.get(operand, ()) for operand in node.all_input_nodes]
        if not isinstance(node.meta["val"], torch.Tensor):
            return None
        result = []
        for axis, size in enumerate(shape_of(node), start=-len(shape_of(node))):
            full = [a[axis] for a in operands if -axis <= len(a) and len(a[axis]) == size]
            result.append(self._tie(*full) if full else _fixed(size))
        return tuple(result)

    def layer_norm(self, node: Node, input: Node, **_: Any) -> Axes | None:
        self._found.even_groups.append(self._axes[input][-1][np.newaxis])
        return self.broadcast(node)

    def resize(self, node: Node, input: Node, **_: Any) -> Any:
        """Pooling, padding, slicing and the like pass on the axes whose size they leave alone."""
        value = node.meta["val"]
        with_indices = not isinstance(value, torch.Tensor)
        shape = (value[0] if with_indices else value).shape
        pairs = list(zip(self._axes[input], shape, strict=True))
        self._fix(*(axis for axis, size in pairs if len(axis) != size))
        axes = tuple(axis if len(axis) == size else _fixed(size) for axis, size in pairs)
        return [axes, axes] if with_indices else axes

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

    def concatenate(self, node: Node, tensors: list[Node], dim: int) -> Axes | None:
        parts, rank = [self._axes[tensor] for tensor in tensors], len(shape_of(node))
        if any(len(part) != rank for part in parts):
            return None
        return tuple(
            np.concatenate(axes) if index == dim % rank else self._tie(*axes)
            for index, axes in enumerate(zip(*parts, strict=True))
        )

    def chunk(self, node: Node, input: Node, chunks: int, dim: int) -> list[Axes] | None:
        axes = self._axes[input]
        dim %= len(axes)
        if len(axes[dim]) % chunks:
            return None
        pieces = axes[dim].reshape(chunks, -1)
        self._found.even_groups.append(pieces)
        return [(*axes[:dim], piece, *axes[dim + 1 :]) for piece in pieces]

    def select(self, node: Node, input: Node, dim: int, **_: Any) -> Axes:
        axes = list(self._axes[input])
        self._fix(axes.pop(dim))
        return tuple(axes)

    def permute(self, node: Node, input: Node, dims: list[int]) -> Axes:
        return tuple(self._axes[input][dim] for dim in dims)

    def transpose(self, node: Node, input: Node, dim0: int, dim1: int) -> Axes:
        axes = list(self._axes[input])
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        return tuple(axes)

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


_Rule = Callable[..., Any]
_OPERATORS: dict[_Rule, str] = {
    _Tracer.linear: "linear",
    _Tracer.convolution: "conv1d conv2d",
    _Tracer.per_channel: "batch_norm instance_norm group_norm prelu",
    _Tracer.broadcast: (  # with the activations that some torch does not tag as pointwise
        "expand expand_as elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish "
        "relu6 selu"
    ),
    _Tracer.layer_norm: "layer_norm rms_norm",
    _Tracer.resize: (
        "max_pool1d avg_pool1d adaptive_max_pool1d adaptive_max_pool2d "
        "max_pool2d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d upsample_nearest2d "
        "upsample_bilinear2d pad slice dropout feature_dropout softmax log_softmax "
        "alias clone contiguous detach to"
    ),
    _Tracer.reduce: "mean sum amax amin max min var std linalg_vector_norm",
    _Tracer.concatenate: "cat concat concatenate",
    _Tracer.chunk: "chunk",
    _Tracer.select: "select",
    _Tracer.permute: "permute",
    _Tracer.transpose: "transpose",
    _Tracer.reshape: "view reshape flatten squeeze unsqueeze",
}
_RULES = {name: rule for rule, names in _OPERATORS.items() for name in names.split()}


def _rule_for(node: Node) -> _Rule | None:
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return _Tracer.broadcast
    return _RULES.get(operator_name(node))
