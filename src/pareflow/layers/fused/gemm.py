"""Implicit GEMM: a matrix product that gathers each block of the patch matrix as it reaches it.

Packed operands are all that the compiler needs to widen and pipeline the loads. So sizes, strides
and padding are left to run time, and layers of different shapes share a compiled kernel.
"""

# mypy: disable-error-code="import-untyped, untyped-decorator"

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pareflow.layers.fused.blocks import Blocks
from pareflow.layers.fused.packing import vector_of


class Axis(NamedTuple):
    """Along it, tap `t` of window `w` reads pixel `w * stride + t * dilation - padding`."""

    padding: int
    stride: int
    dilation: int


def multiply(
    images: Tensor,
    filters: Tensor,
    output: Tensor,
    axes: Sequence[Axis],
    blocks: Blocks,
    scales: tuple[Tensor, Tensor] | None = None,
) -> None:
    """Convolves packed operands into `output`, which may be any view with adjacent channels.

    With a fifth axis in front, each entry along it gets an equal part of every sum.
    """
    parts, part_step = (output.shape[0], output.stride(0)) if output.ndim == 5 else (1, 0)
    count, outputs, rows, columns = output.shape[-4:]
    image_step, _, row_step, column_step = output.stride()[-4:]
    _, channels, height, width = images.shape
    positions, vector, (y, x) = count * rows * columns, vector_of(images), axes
    with torch.cuda.device_of(images):
        _multiply[blocks.covering(positions, outputs), parts](
            *(images, filters, output, *(scales or (None, None))),
            *(outputs, part_step, image_step, row_step, column_step),
            *(positions, rows, columns, height, width, channels // vector, *filters.shape[2:]),
            *(y.padding, x.padding, y.stride, x.stride, y.dilation, x.dilation),
            *(vector, blocks.positions, blocks.outputs, blocks.depth),
            num_warps=blocks.warps,
            num_stages=blocks.stages,
        )


# Triton would compile again whenever one of these became 1, or a multiple of 16.
_SIZES = (
    *("positions", "rows", "columns", "height", "width", "vectors", "taps_y", "taps_x"),
    *("top", "left", "stride_y", "stride_x", "dilation_y", "dilation_x"),
)


@triton.jit(do_not_specialize=_SIZES)
def _multiply(
    images: tl.tensor,
    filters: tl.tensor,
    output: tl.tensor,
    image_scales: tl.tensor,
    filter_scales: tl.tensor,
    outputs: tl.tensor,
    part_step: tl.tensor,
    image_step: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    vectors: tl.tensor,
    taps_y: tl.tensor,
    taps_x: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    dilation_y: tl.tensor,
    dilation_x: tl.tensor,
    vector: tl.constexpr,
    block_positions: tl.constexpr,
    block_outputs: tl.constexpr,
    block_depth: tl.constexpr,
) -> None:
    """One block of positions × outputs, summed over one part of the depth."""
    channels = vectors * vector  # which proves the alignment of every load
    depth = taps_y * taps_x * channels
    part = tl.program_id(1)
    share = tl.cdiv(depth, tl.num_programs(1) * block_depth) * block_depth

    # Neighbouring programs read the same patches, and find them in the L2 cache.
    across = tl.cdiv(outputs, block_outputs)
    position = tl.program_id(0) // across * block_positions + tl.arange(0, block_positions)
    channel = tl.program_id(0) % across * block_outputs + tl.arange(0, block_outputs)
    is_position, is_channel = position < positions, channel < outputs
    image, row, column = _unravel(position, rows, columns)
    y, x = (row * stride_y - top)[:, None], (column * stride_x - left)[:, None]
    images += ((image.to(tl.int64)[:, None] * height + y) * width + x) * channels
    filters += channel.to(tl.int64)[None, :] * depth

    sums = tl.zeros(
        (block_positions, block_outputs), tl.float32 if image_scales is None else tl.int32
    )
    for start in range(part * share, tl.minimum((part + 1) * share, depth), block_depth):
        # Taps and channels share one axis, so that few channels still fill a block.
        k = start + tl.arange(0, block_depth)
        tap_y, tap_x, lane = _unravel(k[None, :], taps_x, channels)
        dy, dx = tap_y * dilation_y, tap_x * dilation_x
        inside = is_position[:, None] & (k < depth)[None, :]
        inside &= _within(y + dy, height) & _within(x + dx, width)
        patches = tl.load(images + ((dy * width + dx).to(tl.int64) * channels + lane), inside, 0)
        weights = tl.load(filters + k[:, None], (k < depth)[:, None] & is_channel[None, :], 0)
        sums = tl.dot(patches, weights, sums, input_precision="tf32", out_dtype=sums.dtype)

    if image_scales is not None:
        by_image = tl.load(image_scales + image, is_position)
        by_filter = tl.load(filter_scales + channel, is_channel)
        sums = sums.to(tl.float32) * (by_image[:, None] * by_filter[None, :])
    output += part.to(tl.int64) * part_step + image.to(tl.int64) * image_step
    output += row.to(tl.int64) * row_step + column.to(tl.int64) * column_step
    tl.store(output[:, None] + channel[None, :], sums, is_position[:, None] & is_channel[None, :])


@triton.jit
def _unravel(index: tl.tensor, middle: tl.tensor, inner: tl.tensor) -> tl.tuple:
    """Into three coordinates. Unsigned, as that division takes fewer instructions."""
    index, middle, inner = index.to(tl.uint32), middle.to(tl.uint32), inner.to(tl.uint32)
    line = index // inner
    return (line // middle).to(tl.int32), (line % middle).to(tl.int32), (index % inner).to(tl.int32)


@triton.jit
def _within(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    return index.to(tl.uint32) < size.to(tl.uint32)  # a negative index wraps past any size
