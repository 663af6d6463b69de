"""Operands as the tensor cores take them: the summed axis last, in whole vectors of 16 bytes."""

# mypy: disable-error-code="import-untyped, untyped-decorator"

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pareflow.layers.fused.blocks import fitting

_BLOCK = 4096


def vector_of(operand: Tensor) -> int:
    """How many values the widest load takes."""
    return 16 // operand.itemsize


def channels_last(operand: Tensor) -> Tensor:
    """With channels of zeros to fill the last vector. Often the operand itself."""
    count, channels, height, width = operand.shape
    spare = -channels % vector_of(operand)
    if not spare:
        return operand.contiguous(memory_format=torch.channels_last)
    packed = empty((count, channels + spare, height, width), operand).zero_()
    packed[:, :channels] = operand
    return packed


def batch_last(operand: Tensor) -> Tensor:
    """`channels_last(operand.transpose(0, 1))`, with reads and writes that both coalesce."""
    operand = dense(operand)
    count, channels, height, width = operand.shape
    vectors, size = math.ceil(count / vector_of(operand)), channels * height * width
    packed = empty((channels, vectors * vector_of(operand), height, width), operand)
    interleaved = 1 if operand.is_contiguous() else channels
    images = fitting(count, 128)
    values = _BLOCK // images
    with torch.cuda.device_of(operand):
        _transpose[math.ceil(size / values) * math.ceil(count / images),](
            operand, packed, size, count, vectors, interleaved, vector_of(operand), images, values
        )
    return packed


def dense(operand: Tensor) -> Tensor:
    """In either layout, so that each image is one run of memory."""
    if operand.is_contiguous():
        return operand
    return operand.contiguous(memory_format=torch.channels_last)


def empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(
        shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last
    )


@triton.jit(do_not_specialize=("count", "vectors", "interleaved"))
def _transpose(
    operand: tl.tensor,
    packed: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    vectors: tl.tensor,
    interleaved: tl.tensor,
    vector: tl.constexpr,
    block_images: tl.constexpr,
    block_values: tl.constexpr,
) -> None:
    across = tl.cdiv(count, block_images)
    image = (tl.program_id(0) % across * block_images + tl.arange(0, block_images))[:, None]
    index = (tl.program_id(0) // across * block_values + tl.arange(0, block_values))[None, :]
    values = tl.load(
        operand + image.to(tl.int64) * size + index, (image < count) & (index < size), 0
    )
    planar = index % interleaved * (size // interleaved) + index // interleaved
    packed += planar.to(tl.int64) * (vectors * vector) + image
    tl.store(packed, values, (image < vectors * vector) & (index < size))
