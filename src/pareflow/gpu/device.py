"""One GPU's context, a stream of our own in it, and pinned buffers. On PyCUDA."""

import math
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pareflow.errors import PareflowError, UnavailableError, first_line
from pareflow.gpu.driver import require_gpu

_NON_BLOCKING = 1  # so that others' work on the default stream neither waits nor spoils a capture


def pycuda() -> Any:
    try:
        from pycuda import driver
    except ImportError as error:
        raise UnavailableError(
            f"PyCUDA cannot be imported ({first_line(error)}). With nvcc on PATH, run "
            "`pip install pycuda`."
        ) from error
    return driver


def index_of(device: Any) -> int:
    """`device` is an index or a `pycuda.driver.Device`."""
    if isinstance(device, int | np.integer):
        return int(device)
    if type(device).__name__ != "Device" or not isinstance(device, pycuda().Device):
        raise PareflowError(f"The device is {device!r}. Give an index or a pycuda.driver.Device.")
    return [pycuda().Device(index) for index in range(pycuda().Device.count())].index(device)


@cache
def _primary_context(index: int) -> Any:
    """The context that CUDA's runtime, and so TensorRT and PyTorch, use too.

    It is kept until the process ends, as the runtime keeps it: PyCUDA's `detach` would leave a
    released context current. Its destructor takes it for an ordinary one, so `detach` comes first.
    """
    pycuda().init()
    context = pycuda().Device(index).retain_primary_context()
    weakref.finalize(_primary_context, context.detach)  # at exit, after every later finalizer
    return context


class Device:
    """Its context is current inside `with device:`, in any thread, and only there."""

    def __init__(self, index: int) -> None:
        require_gpu(index)
        self._error = pycuda().Error
        try:
            self._context = _primary_context(index)
        except self._error as error:
            raise PareflowError(f"GPU {index} cannot be used: {first_line(error)}.") from error
        with self:
            self.stream = pycuda().Stream(_NON_BLOCKING)

    def __enter__(self) -> Self:
        self._context.push()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._context.pop()
        if isinstance(error, self._error):
            raise PareflowError(f"CUDA failed: {first_line(error)}.") from error

    def close(self) -> None:
        with self:
            del self.stream


class Buffer:
    """Memory on the GPU and its pinned twin, for `shape` or anything smaller.

    Make it and free it while its device is current.
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self._pinned = pycuda().pagelocked_empty(max(math.prod(shape), 1), np.dtype(dtype))
        self._memory = pycuda().mem_alloc(self._pinned.nbytes)
        self.address = int(self._memory)
        self.resize(shape)

    def resize(self, shape: Sequence[int]) -> None:
        if math.prod(shape) > len(self._pinned):
            raise PareflowError(f"{list(shape)} does not fit a buffer of {len(self._pinned)}.")
        self.host: NDArray[Any] = self._pinned[: math.prod(shape)].reshape(shape)

    def free(self) -> None:
        self._memory.free()
        del self.host, self._pinned
