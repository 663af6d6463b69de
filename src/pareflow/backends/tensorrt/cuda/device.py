"""Naming a GPU, and making its context current."""

import sys
from functools import cache
from typing import Any, Self

import numpy as np

from pareflow.backends.tensorrt.cuda.driver import checked, driver, require_gpu
from pareflow.errors import PareflowError


def index_of(device: Any) -> int:
    """`device` is an index or a `pycuda.driver.Device`."""
    if isinstance(device, int | np.integer):
        return int(device)
    pycuda = sys.modules.get("pycuda.driver")  # whoever has such a device has imported it
    if not (pycuda and isinstance(device, pycuda.Device)):
        raise PareflowError(f"The device is {device!r}. Give an index or a pycuda.driver.Device.")
    return [pycuda.Device(index) for index in range(pycuda.Device.count())].index(device)


@cache
def _primary_context(index: int) -> Any:
    """The one that CUDA's runtime, and so TensorRT and PyTorch, use too. It is never released."""
    require_gpu(index)
    device = checked(driver().cuDeviceGet(index), f"find GPU {index}")
    return checked(driver().cuDevicePrimaryCtxRetain(device), f"use GPU {index}")


class Context:
    """Current inside `with context:`, in any thread. After that, the caller's own is again."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._api = handle, driver()

    @classmethod
    def of_gpu(cls, index: int) -> Self:
        return cls(_primary_context(index))

    def __enter__(self) -> Self:
        checked(self._api.cuCtxPushCurrent(self._handle), "enter a context")
        return self

    def __exit__(self, *exception: object) -> None:
        self._api.cuCtxPopCurrent()


def synchronize() -> None:
    """Wait for every stream of the current context."""
    checked(driver().cuCtxSynchronize(), "finish its work")
