"""Memory on a GPU: buffers of our own, and other libraries' arrays."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pareflow.backends.tensorrt.cuda.device import Context, synchronize
from pareflow.backends.tensorrt.cuda.driver import checked, driver
from pareflow.errors import PareflowError


@dataclass(frozen=True)
class GpuArray:
    """A view of a torch or CuPy array, a `GPUArray`, or any with `__cuda_array_interface__`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    addresses: list[int]  # of equal pieces: the whole, or each row
    owner: object  # keeps the memory alive

    @classmethod
    def of(cls, array: Any) -> Self:
        interface = array.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        strides = interface.get("strides") or dense
        if any(n > 1 and a != b for n, a, b in zip(shape, strides, dense, strict=True)):
            raise PareflowError("An array on the GPU must be contiguous, in C order.")
        return cls(shape, dtype, [int(interface["data"][0])], array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Self:
        (first,), step = self.addresses, self.nbytes // len(self)
        chosen = [first + step * int(row) for row in np.arange(len(self))[rows]]
        addresses = chosen[:1] if isinstance(rows, slice) else chosen
        return replace(self, shape=(len(chosen), *self.shape[1:]), addresses=addresses)

    def wait(self) -> None:
        """For whatever is writing it. Torch does not tell on which stream, so wait for all."""
        api = driver()
        which = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
        owner = checked(api.cuPointerGetAttribute(which, self.addresses[0]), "find an array")
        with Context(owner) if int(owner) else nullcontext():  # a memory pool has no context
            synchronize()


class Buffer:
    """Memory on the GPU and its pinned twin, for `shape` or anything smaller.

    Use it while its context is current.
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        api = self._api = driver()
        size = max(math.prod(shape), 1) * np.dtype(dtype).itemsize
        self.address = checked(api.cuMemAlloc(size), f"allocate {size:,} bytes")
        try:
            self._pinned_address = checked(api.cuMemHostAlloc(size, 0), f"pin {size:,} bytes")
        except PareflowError:
            api.cuMemFree(self.address)
            raise
        pinned = (ctypes.c_byte * size).from_address(self._pinned_address)
        self._pinned = np.frombuffer(memoryview(pinned), dtype)
        self.resize(shape)

    def resize(self, shape: Sequence[int]) -> None:
        if math.prod(shape) > len(self._pinned):
            raise PareflowError(f"{list(shape)} does not fit a buffer of {len(self._pinned)}.")
        self.host: NDArray[Any] = self._pinned[: math.prod(shape)].reshape(shape)

    def upload(self, array: NDArray[Any] | GpuArray, stream: Any) -> None:
        if isinstance(array, GpuArray):
            self._copy(array, stream)
            return
        np.copyto(self.host, array)
        places = self.address, self._pinned_address
        checked(self._api.cuMemcpyHtoDAsync(*places, self.host.nbytes, stream), "upload an input")

    def download(self, stream: Any) -> None:
        """`host` has the values once the stream is done."""
        places = self._pinned_address, self.address
        checked(self._api.cuMemcpyDtoHAsync(*places, self.host.nbytes, stream), "fetch an output")

    def free(self) -> None:
        del self.host, self._pinned
        self._api.cuMemFree(self.address)
        self._api.cuMemFreeHost(self._pinned_address)

    def _copy(self, array: GpuArray, stream: Any) -> None:
        if (array.shape, array.dtype) != (self.host.shape, self.host.dtype):
            raise PareflowError(
                f"On the GPU, this input must be {self.host.dtype} {list(self.host.shape)}, not "
                f"{array.dtype} {list(array.shape)}. A NumPy array would be converted."
            )
        array.wait()
        size = array.nbytes // len(array.addresses)
        for index, source in enumerate(array.addresses):
            target = int(self.address) + index * size
            checked(self._api.cuMemcpyAsync(target, source, size, stream), "copy an input")
