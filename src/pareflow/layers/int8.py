"""int8 values, and the ways to multiply matrices of them exactly."""

import timeit
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pareflow.layers.fused.coverage import FLOATS, covers, triton_runs
from pareflow.layers.geometry import Geometry
from pareflow.layers.products import Multiply

LARGEST = 127
_SMALLEST_SCALE = torch.finfo(torch.float32).tiny
# The longest sums of products that cannot be rounded, or overflow.
_FLOAT32_DEPTH = 2**24 // LARGEST**2
_INT32_DEPTH = (2**31 - 1) // LARGEST**2


def quantize(values: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric, with a scale for each image or filter, whose largest magnitude becomes 127."""
    if values.dtype in FLOATS and values.numel() and triton_runs(values.device):
        from pareflow.layers.fused import rounding

        return rounding.quantize(values, LARGEST, _SMALLEST_SCALE)
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    axes = (1, 2, 3)
    largest = torch.maximum(values.amax(axes, keepdim=True), -values.amin(axes, keepdim=True))
    scales = (largest / LARGEST).clamp_min(_SMALLEST_SCALE)
    return (values / scales).round_().to(torch.int8), scales


class Kernel(NamedTuple):
    name: str
    operands: torch.dtype
    multiply: Multiply


def _multiply_integers(left: Tensor, right: Tensor) -> Tensor:
    (left,), (right,) = left, right
    (rows, depth), columns = left.shape, right.shape[1]
    # CUDA takes only multiples of 8, more than 16 rows, and a right operand stored by column.
    left = _padded(left, max(17 - rows, 0), -depth % 8)
    right = _padded(right.T, -columns % 8, -depth % 8).T
    return torch._int_mm(left, right)[None, :rows, :columns]


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    padded = functional.pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix
    return padded.contiguous()


def _multiply_whole_floats(left: Tensor, right: Tensor) -> Tensor:
    first, *rest = map(torch.bmm, left.split(_FLOAT32_DEPTH, 2), right.split(_FLOAT32_DEPTH, 1))
    return sum(rest, first.double()) if rest else first


INTEGER = Kernel("int8 matmul into int32", torch.int8, _multiply_integers)
FLOAT = Kernel("int8 values, exact in float32 matmul", torch.float32, _multiply_whole_floats)


def fuses(geometry: Geometry, dtype: torch.dtype, device: torch.device) -> bool:
    """Whether one kernel gathers the patches, sums in int32, and scales the sums into `dtype`."""
    return (
        dtype in FLOATS and geometry.depth <= _INT32_DEPTH and covers(geometry, torch.int8, device)
    )


def choose_kernel(device: torch.device, groups: int, depth: int) -> Kernel:
    """Both give the same sums. PyTorch has no integer product for a batch of groups."""
    return INTEGER if groups == 1 and depth <= _INT32_DEPTH and integers_pay(device) else FLOAT


@cache
def integers_pay(device: torch.device) -> bool:
    """Whether the integer product is exact on this device, and faster."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    # Measured, as the gain depends on both the CPU and the build of PyTorch. The values are those
    # that saturate an instruction set with 16-bit intermediate sums.
    left, right = torch.full((1, 512, 576), LARGEST), torch.full((1, 64, 576), LARGEST).mT
    integer, float_ = (_best_time(kernel, left, right) for kernel in (INTEGER, FLOAT))
    sums = INTEGER.multiply(left.to(torch.int8), right.to(torch.int8))
    return integer < float_ and bool((sums == 576 * LARGEST**2).all())


def _best_time(kernel: Kernel, left: Tensor, right: Tensor) -> float:
    multiply = partial(kernel.multiply, left.to(kernel.operands), right.to(kernel.operands))
    return min(timeit.repeat(multiply, number=1, repeat=5))
