"""Rounding to int8 in two passes over the values, where operators take five."""

# mypy: disable-error-code="import-untyped, untyped-decorator"

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from pareflow.layers.fused.packing import dense

_BLOCK = 2048


def quantize(values: Tensor, limit: int, smallest_scale: float) -> tuple[Tensor, Tensor]:
    """Scales each image or filter so that its largest magnitude is `limit`."""
    values = dense(values)
    largest = torch.linalg.vector_norm(values, math.inf, (1, 2, 3), keepdim=True)
    integers = torch.empty_like(values, dtype=torch.int8)
    scales = torch.empty_like(largest, dtype=torch.float32)
    size = math.prod(values.shape[1:])
    with torch.cuda.device_of(values):
        _round[values.shape[0] * math.ceil(size / _BLOCK),](
            values, largest, integers, scales, size, limit, smallest_scale, _BLOCK
        )
    return integers, scales


@triton.jit
def _round(
    values: tl.tensor,
    largest: tl.tensor,
    integers: tl.tensor,
    scales: tl.tensor,
    size: tl.tensor,
    limit: tl.constexpr,
    smallest_scale: tl.constexpr,
    block: tl.constexpr,
) -> None:
    blocks = tl.cdiv(size, block)
    row, part = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    scale = tl.div_rn(tl.load(largest + row).to(tl.float32), limit * 1.0)
    scale = tl.where(scale < smallest_scale, smallest_scale, scale)  # keeps a NaN
    tl.store(scales + row, scale, part == 0)
    index = part * block + tl.arange(0, block)
    at = row.to(tl.int64) * size + index
    scaled = tl.div_rn(tl.load(values + at, index < size).to(tl.float32), scale)
    # At 1.5 × 2²³ a float32 has no fraction left, so the addition rounds, with ties to even.
    tl.store(integers + at, (scaled + 12582912.0 - 12582912.0).to(tl.int8), index < size)
