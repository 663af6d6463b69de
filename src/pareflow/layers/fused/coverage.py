"""Which cases the Triton kernels take. PyTorch's operators take the rest."""

import math
import os
import shutil
import warnings
from functools import cache
from importlib.util import find_spec

import torch

from pareflow.layers.geometry import Geometry

FLOATS = torch.float32, torch.float16, torch.bfloat16
_LONGEST_AXIS = 2**30  # addresses have 64 bits, but the rows and columns of a matrix only 32


def covers(geometry: Geometry, dtype: torch.dtype, device: torch.device) -> bool:
    """Whether a product of such operands is an implicit GEMM."""
    count, channels, _, _ = geometry.images
    # The weight's gradient sums over the batch, which packing lengthens by less than 8.
    longest = max(count + 8, channels, geometry.weight[0]) * math.prod(geometry.padded)
    return (
        geometry.groups == 1
        and 0 not in (*geometry.images, *geometry.weight)
        and longest <= _LONGEST_AXIS
        and _on_tensor_cores(dtype)
        and triton_runs(device)
    )


def _on_tensor_cores(dtype: torch.dtype) -> bool:
    if dtype == torch.float32:
        # Follows `set_float32_matmul_precision`, whose getter raises once the newer API is used.
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return dtype in (*FLOATS, torch.int8)


@cache
def triton_runs(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip or not find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        _try_a_kernel(device)
    except Exception as error:  # no Python headers, a read-only cache, a GPU too new for it, ...
        warnings.warn(f"Triton cannot run, so im2col uses slower operators: {error}", stacklevel=1)
        return False
    return True


def _try_a_kernel(device: torch.device) -> None:
    # The trial alone could pass on a cache that another node of a cluster filled.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise RuntimeError("it needs a C compiler.")
    from pareflow.layers.fused import rounding

    rounding.quantize(torch.ones(1, 1, 1, 1, dtype=torch.float32, device=device), 1, 1.0)
