"""Where PyTorch runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from pareflow.devices import choose_device
from pareflow.errors import first_line
from pareflow.sections import Device


def torch_device(device: Device) -> str:
    return choose_device(device, "PyTorch", _try_gpu)


@contextmanager
def computing_on(device: str) -> Iterator[None]:
    """New tensors are made there, and products keep all of float32, which TF32 would not."""
    # A default device costs a call in Python for every operator.
    making = nullcontext() if device == torch.get_default_device().type else torch.device(device)
    with making, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def half_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """bfloat16 products, where the processor has instructions for them."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)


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
