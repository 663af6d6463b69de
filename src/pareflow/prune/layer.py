"""A convolution or linear layer seen as a matrix product, with its BatchNorm folded in."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Node

from pareflow.models.factored import Form
from pareflow.prune.tracing import BATCH, Trace, arguments, module_names, shape_of

_MAX_SAMPLED_POSITIONS = 100  # neighbouring patches say much the same
_LEAST_WIDTH_FOR_CP = 128  # in a narrower layer, the depthwise factor takes too much of the time


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float

    def folded_into(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """The weight and bias of one layer that does what a layer and this do."""
        scale = self.weight / (self.running_var + self.eps).sqrt()
        shift = -self.running_mean if bias is None else bias - self.running_mean
        return weight * scale.view(-1, *[1] * (weight.ndim - 1)), shift * scale + self.bias


class Shortcut(NamedTuple):
    """What a layer's output is added to."""

    source: Node
    sum: Node
    axes: list[int] | None = None  # a permutation, and then a scale, on the way to the sum
    scale: Tensor | None = None


class Grid(NamedTuple):
    size: tuple[int, ...]  # of a layer's output, for one photograph
    input_size: tuple[int, ...]


class Layer:
    """A row of its input is one patch, ordered by kernel row, kernel column, then channel."""

    norm: Norm | None = None
    shortcut: Shortcut | None = None
    rectified = False  # whether a ReLU comes next, after the shortcut if there is one

    def __init__(self, node: Node, trace: Trace) -> None:
        given = self._geometry = arguments(node)
        self.source: Node = given["input"]
        self.node = self.end = node  # the end is the BatchNorm that follows, if one does
        self.weight_name = trace.names[given["weight"]]
        self.name = self.weight_name.removesuffix(".weight")
        self.weight: Tensor = trace.stored[given["weight"]]
        self.bias: Tensor | None = trace.stored.get(given["bias"])
        self._convolves = self.weight.ndim == 4
        self.kernel = tuple(self.weight.shape[2:]) if self._convolves else (1, 1)
        self.groups: int = given.get("groups", 1)
        self.inputs, self.outputs = self.weight.shape[1] * self.groups, len(self.weight)
        self.positions = math.prod(shape_of(node)) // self.outputs // BATCH  # rows per photograph
        self.sampled_positions = min(self.positions, _MAX_SAMPLED_POSITIONS)
        self.grid = self.grid_of(shape_of(self.source), shape_of(node), BATCH)
        owner = module_names(node)[-1]
        self.factorable = owner == self.name and _is_plain(trace.model.module.get_submodule(owner))
        self.form = self._best_form()

    def _best_form(self) -> Form:
        """In the same time, `cp` loses less than `spatial`, and that less than `rank`."""
        if min(self.kernel) == 1 or self.inputs < 8:
            return "rank"
        # Before a stride, a 1×1 would run at every position.
        is_wide = min(self.inputs, self.outputs) >= _LEAST_WIDTH_FOR_CP
        return "cp" if is_wide and max(self._pair("stride")) == 1 else "spatial"

    def grid_of(self, source: tuple[int, ...], output: tuple[int, ...], batch: int) -> Grid:
        """From the shapes of its input and its output."""
        rows = math.prod(output) // self.outputs // batch
        return Grid(output[2:] if self._convolves else (1, rows), source[-2:])

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weights, as groups × outputs × patch, and the offsets, as groups × outputs."""
        weight = self.weight.movedim(1, -1).flatten(1)
        offset = weight.new_zeros(self.outputs) if self.bias is None else self.bias
        if self.norm:
            weight, offset = self.norm.folded_into(weight, offset)
        weight, offset = weight.detach(), offset.detach()
        return weight.unflatten(0, (self.groups, -1)), offset.unflatten(0, (self.groups, -1))

    def assign(self, weight: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> None:
        """The inverse of `folded`, given the mean and variance of the new output.

        The BatchNorm gets true statistics, so the layer does the same in training mode.
        """
        self.weight.data = as_kernel(weight, self.weight.shape)
        offset, mean, variance = offset.flatten(), mean.flatten(), variance.flatten()
        if self.bias is not None:
            self.bias.data = offset.clone()
        if norm := self.norm:
            norm.running_mean.data = mean - offset if self.bias is None else mean.clone()
            norm.running_var.data, norm.bias.data = variance.clone(), mean.clone()
            norm.weight.data = (variance + norm.eps).sqrt()

    def apply(self, value: Tensor, weight: Tensor) -> Tensor:
        """Its operator, with other weights and no offset."""
        given = {"input": value, "weight": as_kernel(weight, self.weight.shape), "bias": None}
        result: Tensor = self.node.target(*(self._geometry | given).values())  # type: ignore[operator]
        return result

    def effect(self, output: Tensor, gradient: Tensor) -> Tensor:
        """Photographs × channels of `g·δ`, where `δ` is the output less what an offset can undo."""
        output, gradient = (
            (each.movedim(1, -1) if self._convolves else each).reshape(BATCH, -1, self.outputs)
            for each in (output, gradient)
        )
        centred = output - output.mean((0, 1), keepdim=True, dtype=torch.float32)
        return (centred * gradient).sum(1)

    def sample_rows(self, random: torch.Generator) -> Tensor:
        """The same number from each photograph of a batch."""
        lots = torch.rand(BATCH, self.positions, generator=random, device="cpu")
        chosen = lots.topk(self.sampled_positions).indices.to(self.weight.device)
        return (chosen.sort().values + self.positions * torch.arange(BATCH)[:, None]).flatten()

    def patches(self, value: Tensor, rows: Tensor) -> Tensor:
        """The chosen rows of an input, as groups × rows × patch."""
        if not self._convolves:
            return value.reshape(-1, self.inputs)[rows][None].float()
        (top, left), stride, dilation = (
            self._pair(key) for key in ("padding", "stride", "dilation")
        )
        windows = nn.functional.pad(value.movedim(1, -1), (0, 0, left, left, top, top)).contiguous()
        for axis, size in enumerate(self.kernel):
            windows = windows.unfold(axis + 1, (size - 1) * dilation[axis] + 1, stride[axis])
        windows = windows[..., :: dilation[0], :: dilation[1]].movedim(3, -1)
        chosen = windows[torch.unravel_index(rows, windows.shape[:3])].float()
        return torch.unflatten(chosen, -1, (self.groups, -1)).movedim(3, 0).flatten(2)

    def responses(self, value: Tensor, rows: Tensor) -> Tensor:
        """The chosen rows of a tensor shaped like its output, as rows × channels."""
        if not self._convolves:
            return value.reshape(-1, value.shape[-1])[rows].float()
        value = value.movedim(1, -1)
        return value[torch.unravel_index(rows, value.shape[:3])].float()

    def shortcut_responses(self, values: Mapping[Node, Tensor], rows: Tensor) -> Tensor:
        """The output that would add as much to the sum as its shortcut does."""
        assert self.shortcut
        source, _, axes, scale = self.shortcut
        value = values[source].permute(*np.argsort(axes)) if axes else values[source]
        if scale is None:
            return self.responses(value, rows)
        scale = scale.detach().flatten()  # a channel that is scaled to nothing can add nothing
        return (
            self.responses(value, rows) * scale / (scale**2 + scale.square().mean() / 100 + 1e-30)
        )

    def _pair(self, key: str) -> tuple[int, int]:
        value = self._geometry[key]
        if value in ("same", "valid"):
            reach = [(k - 1) * d for k, d in zip(self.kernel, self._pair("dilation"), strict=True)]
            return (reach[0] // 2, reach[1] // 2) if value == "same" else (0, 0)
        return value[0], value[-1]


def as_kernel(matrix: Tensor, shape: torch.Size) -> Tensor:
    """From outputs × patch to a weight of the given shape."""
    # `contiguous()` would leave a 1×1 kernel looking channels-last, which clutters the export.
    return (
        matrix.reshape(shape[0], *shape[2:], shape[1])
        .movedim(-1, 1)
        .clone(memory_format=torch.contiguous_format)
    )


def _is_plain(module: nn.Module) -> bool:
    """Whether a `Factored` can stand in for it."""
    if type(module) is not nn.Conv2d:
        return type(module) is nn.Linear
    return module.groups == 1 and module.padding_mode == "zeros" and type(module.padding) is tuple
