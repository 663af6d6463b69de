"""im2col and col2im, a tile at a time, so that the patch matrix never exists whole.

Patches are read channels-last, where each row of a window is one contiguous run of memory.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pareflow.layers.geometry import Geometry

# A CPU's tile should stay in its last cache. A GPU's must be worth a kernel launch.
CPU_TILE_BYTES, GPU_TILE_BYTES = 10 * 2**20, 256 * 2**20


class Tile(NamedTuple):
    """Some rows of some images. Both are views, and begin groups × images × rows × columns."""

    windows: Tensor  # × kernel rows × kernel columns × input channels
    output: Tensor  # × output channels


def tiles(
    images: Tensor, output: Tensor, geometry: Geometry, *, adding: bool = False
) -> Iterator[Tile]:
    """With `adding`, the windows start at zero, and what is added to them ends up in `images`."""
    batches, bands = _slices(images, geometry)
    top, left = geometry.padding
    _, channels, height, width = geometry.images
    outputs = output.unflatten(1, (geometry.groups, -1)).permute(1, 0, 3, 4, 2)
    buffer = None
    for batch in batches:
        padded = pixels = images[batch].permute(0, 2, 3, 1)
        if geometry.padded != (height, width) or not pixels.is_contiguous():
            if buffer is None:
                buffer = pixels.new_zeros(len(pixels), *geometry.padded, channels)
            padded = buffer[: len(pixels)]
        interior = padded[:, top : top + height, left : left + width]
        if adding:
            padded.zero_()
        elif padded is not pixels:
            interior.copy_(pixels)
        windows = _windows(padded, geometry)
        yield from (Tile(windows[:, :, band], outputs[:, batch, band]) for band in bands)
        if adding and padded is not pixels:
            pixels.copy_(interior)


class Patches:
    """One tile's patch matrix, groups × positions × depth, in memory that the next tile reuses."""

    def __init__(self) -> None:
        self._buffer: Tensor | None = None

    def empty(self, windows: Tensor) -> Tensor:
        if self._buffer is None:  # the first tile is the largest
            self._buffer = windows.new_empty(windows.numel())
        return _matrix(self._buffer[: windows.numel()].view(windows.shape))

    def gather(self, windows: Tensor) -> Tensor:
        """im2col."""
        if windows.is_contiguous():  # a 1×1 kernel's patches are the pixels themselves
            return _matrix(windows)
        patches = self.empty(windows)
        patches.view(windows.shape).copy_(windows)
        return patches


def scatter(patches: Tensor, windows: Tensor) -> None:
    """col2im. Windows overlap, but no two share a pixel at the same tap."""
    for pixels, values in zip(taps(windows), taps(patches.view(windows.shape)), strict=True):
        pixels.add_(values)


def taps(windows: Tensor) -> list[Tensor]:
    """A view for each position in the kernel, row by row."""
    return [tap for row in windows.unbind(-3) for tap in row.unbind(-2)]


def _matrix(windows: Tensor) -> Tensor:
    return windows.view(len(windows), -1, math.prod(windows.shape[-3:]))


def _windows(padded: Tensor, geometry: Geometry) -> Tensor:
    for axis, span, step in zip((1, 2), geometry.span, geometry.stride, strict=True):
        padded = padded.unfold(axis, span, step)
    dilated = padded[..., :: geometry.dilation[0], :: geometry.dilation[1]]
    return torch.unflatten(dilated, 3, (geometry.groups, -1)).permute(3, 0, 1, 2, 5, 6, 4)


def _slices(images: Tensor, geometry: Geometry) -> tuple[list[slice], list[slice]]:
    """Several whole images to a tile where they fit, and otherwise bands of one image."""
    count, channels, height, width = geometry.output
    row_bytes = width * max(geometry.groups * geometry.depth, channels) * images.element_size()
    rows = (CPU_TILE_BYTES if images.is_cpu else GPU_TILE_BYTES) // row_bytes
    return _even_slices(count, rows // height), _even_slices(height, rows)


def _even_slices(length: int, longest: int) -> list[slice]:
    size = math.ceil(length / math.ceil(length / max(longest, 1))) if length else 1
    return [slice(start, start + size) for start in range(0, length, size)]
