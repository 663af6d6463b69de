"""A convolution and its two gradients, which are convolutions too, each by implicit GEMM."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pareflow.layers.fused import blocks
from pareflow.layers.fused.gemm import Axis, multiply
from pareflow.layers.fused.packing import batch_last, channels_last, empty
from pareflow.layers.geometry import Geometry


def convolve(
    images: Tensor,
    weight: Tensor,
    geometry: Geometry,
    scales: tuple[Tensor, Tensor] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """int8 operands come with the scales of each image and of each filter."""
    output = empty(geometry.output, images, dtype)
    block = blocks.choose(geometry.weight[0], images.itemsize)
    multiply(channels_last(images), channels_last(weight), output, _axes(geometry), block, scales)
    return output.contiguous(memory_format=geometry.layout)


def images_gradient(weight: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    """Convolves `output` once for each phase of the stride, with only the taps that reach it."""
    images = empty(geometry.images, output)
    block = blocks.choose(geometry.images[1], images.itemsize)
    output, filters = channels_last(output), weight.transpose(0, 1)
    for rows, columns in product(*map(_phases, _axes(geometry), geometry.weight[2:])):
        pixels = images[:, :, rows.pixels, columns.pixels]
        taps = filters[:, :, rows.taps, columns.taps]
        if not taps.numel():
            pixels.zero_()
        elif pixels.numel():
            multiply(output, channels_last(taps), pixels, (rows.axis, columns.axis), block)
    return images.contiguous(memory_format=geometry.layout)


def weight_gradient(images: Tensor, output: Tensor, geometry: Geometry) -> Tensor:
    """Convolves `images` with `output`. Batch and channels swap roles, as do stride and dilation.

    That copies both, but Hopper multiplies TF32 at speed only if the summed axis is adjacent.
    """
    outputs, inputs, height, width = geometry.weight
    images, filters = batch_last(images), batch_last(output)
    axes = [Axis(padding, dilation, stride) for padding, stride, dilation in _axes(geometry)]
    block = blocks.choose(outputs, images.itemsize)
    parts = blocks.parts(block, geometry.depth, outputs, filters.numel() // outputs, images.device)
    # The parts are added afterwards, as atomics would add them in another order each time.
    sums = images.new_empty((parts, inputs, height, width, outputs), dtype=torch.float32)
    multiply(images, filters, sums.permute(0, 1, 4, 2, 3), axes, block)
    return sums.sum(0).permute(3, 0, 1, 2).to(images.dtype)


def _axes(geometry: Geometry) -> list[Axis]:
    return list(map(Axis, geometry.padding, geometry.stride, geometry.dilation))


class _Phase(NamedTuple):
    """Pixels a stride apart, the taps that read them, and where those taps' windows lie."""

    pixels: slice
    taps: slice
    axis: Axis


def _phases(axis: Axis, taps: int) -> Iterator[_Phase]:
    padding, stride, dilation = axis
    common = math.gcd(stride, dilation)
    for pixel in range(stride):
        reaching = (tap for tap in range(taps) if (pixel + padding - tap * dilation) % stride == 0)
        first = next(reaching, taps)
        window = (pixel + padding - first * dilation) // stride
        yield _Phase(
            pixels=slice(pixel, None, stride),
            taps=slice(first, None, stride // common),
            axis=Axis(-window, 1, -dilation // common),  # a later tap is of an earlier window
        )
