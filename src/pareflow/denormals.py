"""Flushing denormal numbers, on which a CPU may be many times slower. It is a mode of a thread."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_LIBM = ctypes.CDLL(None)  # Python itself is linked to it
_Environment = ctypes.c_uint32 * 16  # room for any fenv_t
# The word of fenv_t that holds the control register, and its bits: MXCSR's FTZ and DAZ, FPCR's FZ.
_WORD, _BITS = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine(), (0, 0))


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """On this thread, which is then left as it was, whatever a runtime has set meanwhile."""
    before = _Environment()
    _LIBM.fegetenv(before)
    flushing = _Environment.from_buffer_copy(before)
    flushing[_WORD] |= _BITS
    _LIBM.fesetenv(flushing)
    try:
        yield
    finally:
        _LIBM.fesetenv(before)
