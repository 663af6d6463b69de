"""A convolution or linear layer seen as a matrix product, with its BatchNorm folded in."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import Node

from pareflow.models.factored import Form
from pareflow.prune.tracing import BATCH, Trace, arguments, shape_of

_MAX_SAMPLED_POSITIONS = 100  # neighbouring patches say much the same


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float


class Layer:
    """A row of its input is one patch, ordered by kernel row, kernel column, then channel."""

    norm: Norm | None = None
    shortcut: Node | None = None  # what its output is added to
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
        self.size = shape_of(node)[2:] if self._convolves else (1, self.positions)
        owner, _ = list(node.meta["nn_module_stack"].values())[-1]
        self.factorable = owner == self.name and _is_plain(trace.model.module.get_submodule(owner))
        # At equal cost `spatial` loses less, wherever it applies.
        self.form: Form = "spatial" if min(self.kernel) > 1 and self.inputs >= 8 else "rank"

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weights, as groups × outputs × patch, and the offsets, as groups × outputs."""
        weight = self.weight.detach().movedim(1, -1).flatten(1)
        offset = torch.zeros(self.outputs) if self.bias is None else self.bias.detach()
        if norm := self.norm:
            scale = norm.weight.detach() / (norm.running_var + norm.eps).sqrt()
            weight = weight * scale[:, None]
            offset = (offset - norm.running_mean) * scale + norm.bias.detach()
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
        return ((output - output.mean((0, 1))) * gradient).sum(1)

    def sample_rows(self, random: torch.Generator) -> Tensor:
        """The same number from each photograph of a batch."""
        chosen = (
            torch.rand(BATCH, self.positions, generator=random).topk(self.sampled_positions).indices
        )
        return (chosen.sort().values + self.positions * torch.arange(BATCH)[:, None]).flatten()

    def patches(self, value: Tensor, rows: Tensor) -> Tensor:
        """The chosen rows of an input, as groups × rows × patch."""
        if not self._convolves:
            return value.reshape(-1, self.inputs)[rows][None]
        (top, left), stride, dilation = (
            self._pair(key) for key in ("padding", "stride", "dilation")
        )
        windows = nn.functional.pad(value.movedim(1, -1), (0, 0, left, left, top, top)).contiguous()
        for axis, size in enumerate(self.kernel):
            windows = windows.unfold(axis + 1, (size - 1) * dilation[axis] + 1, stride[axis])
        windows = windows[..., :: dilation[0], :: dilation[1]].movedim(3, -1)
        chosen = windows[torch.unravel_index(rows, windows.shape[:3])]
        return torch.unflatten(chosen, -1, (self.groups, -1)).movedim(3, 0).flatten(2)

    def responses(self, value: Tensor, rows: Tensor) -> Tensor:
        """The chosen rows of a tensor shaped like its output, as rows × channels."""
        if not self._convolves:
            return value.reshape(-1, value.shape[-1])[rows]
        value = value.movedim(1, -1)
        return value[torch.unravel_index(rows, value.shape[:3])]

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
