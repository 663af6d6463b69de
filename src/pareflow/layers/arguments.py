"""Reading the arguments of `conv2d` as PyTorch does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pareflow.layers.patches import Geometry

Pair = int | Sequence[int]


def geometry_of(
    images: Tensor, weight: Tensor, stride: Pair, padding: Pair | str, dilation: Pair, groups: int
) -> Geometry:
    if padding == "same":
        rows, columns = (
            d * (k - 1) for k, d in zip(weight.shape[2:], _pair(dilation), strict=True)
        )
    else:
        rows, columns = (2 * side for side in _pair(0 if isinstance(padding, str) else padding))
    # Only if an operand is, since code that calls `view` would fail on it.
    channels_last = any(map(_strides_like_channels_last, (images, weight)))
    return Geometry(
        images=images.shape,
        weight=weight.shape,
        stride=_pair(stride),
        dilation=_pair(dilation),
        padding=(columns // 2, columns - columns // 2, rows // 2, rows - rows // 2),
        groups=groups,
        layout=torch.channels_last if channels_last else torch.contiguous_format,
    )


def check(images: Tensor, weight: Tensor, geometry: Geometry) -> None:
    """Raises RuntimeError for what `conv2d` would refuse."""
    channels = geometry.groups * weight.shape[1]
    if images.ndim != 4 or images.shape[1] != channels:
        raise RuntimeError(
            f"Expected an input of shape [batch, {channels}, height, width], "
            f"but got {list(images.shape)}."
        )
    if images.dtype != weight.dtype:
        raise RuntimeError(f"The input is {images.dtype}, but the weight is {weight.dtype}.")
    if min(geometry.output[2:]) < 1:
        raise RuntimeError(
            f"The kernel spans {geometry.span}, and the padded input only {list(geometry.padded)}."
        )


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
