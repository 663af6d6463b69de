"""Where PyTorch runs."""

import warnings

import torch

from pareflow.devices import choose_device
from pareflow.errors import first_line
from pareflow.sections import Device


def torch_device(device: Device) -> str:
    return choose_device(device, "PyTorch", _try_gpu)


def _try_gpu() -> str | None:
    """`torch.cuda.is_available` is true even of a GPU that this build has no kernels for."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they say the same, at length
            ones = torch.ones(1, 1, 3, 3, device="cuda")
            torch.nn.functional.conv2d(ones, ones).item()  # cuDNN has kernels of its own
    # The assertion is that of a build without CUDA.
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return first_line(error).partition(". ")[0]
    return None
