"""A convolution and its two gradients, each a matrix product per tile of patches."""

from collections.abc import Callable

import torch
from torch import Tensor

from pareflow.layers.geometry import Geometry
from pareflow.layers.patches import Patches, scatter, taps, tiles

Multiply = Callable[[Tensor, Tensor], Tensor]  # with the meaning of `torch.bmm`

_FASTER_TRANSPOSED = range(16, 257)  # the numbers of filters whose gradient BLAS prefers so


def by_columns(weight: torch.Size, groups: int, dtype: torch.dtype) -> bool:
    """Whether to multiply the patches a column at a time, where they lie, without copying them.

    A depthwise layer's matrices have one column each, which BLAS is slow at. Sums in half
    precision would be rounded at every column, and int8 sums are exact only up to 32 × 32.
    """
    depthwise = 1 < groups == weight[0] and weight[1] == 1
    return depthwise and dtype.itemsize >= 4 and weight[2] * weight[3] <= 1024


def convolve(
    images: Tensor,
    weight: Tensor,
    geometry: Geometry,
    multiply: Multiply = torch.bmm,
    dtype: torch.dtype | None = None,
) -> Tensor:
    output = _empty(geometry.output, images, geometry, dtype)
    filters, patches = _filters(weight, geometry), Patches()
    for windows, part in tiles(images, output, geometry):
        if by_columns(geometry.weight, geometry.groups, images.dtype):
            (pixels, column), *others = zip(taps(windows), _columns(filters), strict=True)
            sums = pixels * column
            for pixels, column in others:
                sums.addcmul_(pixels, column)
            part.copy_(sums)
        elif multiply is torch.bmm and part.is_contiguous():
            torch.bmm(patches.gather(windows), filters.mT, out=part.flatten(1, 3))
        else:
            part.copy_(multiply(patches.gather(windows), filters.mT).view(part.shape))
    return output


def images_gradient(weight: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    images = _empty(geometry.images, output, geometry)
    filters, patches = _filters(weight, geometry), Patches()
    for windows, part in tiles(images, output, geometry, adding=True):
        if by_columns(geometry.weight, geometry.groups, images.dtype):
            part = _groups_last(part)
            for pixels, column in zip(taps(windows), _columns(filters), strict=True):
                pixels.addcmul_(part, column)
        else:
            scatter(torch.bmm(part.flatten(1, 3), filters, out=patches.empty(windows)), windows)
    return images


def weight_gradient(images: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    """Gathers the patches again, which costs less than keeping them."""
    channels, inputs, height, width = geometry.weight
    precise = torch.promote_types(images.dtype, torch.float32)
    total = images.new_zeros(
        geometry.groups, channels // geometry.groups, geometry.depth, dtype=precise
    )
    if channels in _FASTER_TRANSPOSED:
        total = total.mT.contiguous().mT
    patches = Patches()
    for windows, part in tiles(images, output, geometry):
        if by_columns(geometry.weight, geometry.groups, images.dtype):
            part = _groups_last(part)
            total += torch.stack([(pixels * part).sum((1, 2, 3)) for pixels in taps(windows)], 2)
        elif images.dtype == precise:
            total.baddbmm_(part.flatten(1, 3).mT, patches.gather(windows))
        else:
            total += part.flatten(1, 3).mT @ patches.gather(windows)
    return total.reshape(channels, height, width, inputs).permute(0, 3, 1, 2).to(images.dtype)


def _filters(weight: Tensor, geometry: Geometry) -> Tensor:
    """Groups × outputs × depth, in the order of a patch. A view, if the weight is channels-last."""
    return weight.permute(0, 2, 3, 1).reshape(geometry.groups, -1, geometry.depth)


def _columns(filters: Tensor) -> tuple[Tensor, ...]:
    """A depthwise layer's weights at each tap, shaped to multiply that tap's pixels."""
    return filters.permute(2, 0, 1).contiguous()[..., None, None, None].unbind()


def _groups_last(part: Tensor) -> Tensor:
    return part.movedim(0, -1).contiguous().movedim(-1, 0)


def _empty(
    shape: tuple[int, ...], like: Tensor, geometry: Geometry, dtype: torch.dtype | None = None
) -> Tensor:
    return torch.empty(
        shape, dtype=dtype or like.dtype, device=like.device, memory_format=geometry.layout
    )
