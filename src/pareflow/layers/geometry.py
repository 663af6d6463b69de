"""Reading the arguments of `conv2d` as PyTorch does."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Pair = int | Sequence[int]


class Geometry:
    """One convolution of one batch."""

    def __init__(
        self,
        images: Tensor,
        weight: Tensor,
        stride: Pair,
        padding: Pair | str,
        dilation: Pair,
        groups: int,
    ) -> None:
        self.images, self.weight, self.groups = images.shape, weight.shape, groups
        self.stride, self.dilation = _pair(stride), _pair(dilation)
        self.depth = math.prod(self.weight[1:])  # of a patch: how many products each output sums
        self.span = [d * (k - 1) + 1 for k, d in zip(self.weight[2:], self.dilation, strict=True)]
        if padding == "same":
            rows, columns = (span - 1 for span in self.span)
        else:
            rows, columns = (2 * side for side in _pair(0 if isinstance(padding, str) else padding))
        self.padding = rows // 2, columns // 2  # of zeros, at the top and on the left
        self.padded = self.images[2] + rows, self.images[3] + columns
        height, width = (
            (size - span) // step + 1
            for size, span, step in zip(self.padded, self.span, self.stride, strict=True)
        )
        self.output = self.images[0], self.weight[0], height, width
        # Results are channels-last only if an operand is, since `view` would fail on them.
        channels_last = any(map(_strides_like_channels_last, (images, weight)))
        self.layout = torch.channels_last if channels_last else torch.contiguous_format


def check(images: Tensor, weight: Tensor, groups: int) -> None:
    """Raises RuntimeError for operands that `conv2d` would refuse."""
    channels = groups * weight.shape[1]
    if images.ndim != 4 or images.shape[1] != channels:
        raise RuntimeError(
            f"Expected an input of shape [batch, {channels}, height, width], "
            f"but got {list(images.shape)}."
        )
    if images.dtype != weight.dtype:
        raise RuntimeError(f"The input is {images.dtype}, but the weight is {weight.dtype}.")


def arithmetic(operand: Tensor) -> torch.dtype:
    """The type that autocast gives an operand of a convolution."""
    device = operand.device.type
    eligible = operand.is_floating_point() and operand.dtype != torch.float64
    casts = eligible and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if casts else operand.dtype


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _strides_like_channels_last(operand: Tensor) -> bool:
    return (
        operand.ndim == 4 and operand.stride(1) == 1 and operand.stride(3) >= operand.shape[1] > 1
    )
