"""Sparing torch the page faults of each large tensor, which take a quarter of its time on a CPU."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's parameters
# Any call stops glibc from adapting its thresholds, so these are where they would have ended up.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}


def use_huge_pages() -> None:
    """Before torch is imported."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Freed memory stays in the process. That is faster still, for sizes that keep recurring."""
    _LIBC.mallopt(_MMAP_MAX, 0)
    _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for parameter, value in _USUAL.items():
            _LIBC.mallopt(parameter, value)
        release_memory()


def release_memory() -> None:
    """Gives back the holes that freed tensors leave in the heap."""
    _LIBC.malloc_trim(0)
