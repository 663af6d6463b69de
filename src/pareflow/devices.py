"""What `auto` and `cuda` mean: the GPU, if the library has run a kernel on it."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Literal

from pareflow.errors import PareflowError
from pareflow.machine import visible_gpus
from pareflow.sections import Device

logger = logging.getLogger(__name__)

_FIX = "`pareflow install-gpu` installs a build that suits the driver and the GPU"


def choose_device(
    device: Device, library: str, try_gpu: Callable[[], str | None]
) -> Literal["cpu", "cuda"]:
    """`try_gpu` runs a kernel, or else returns why it cannot. A process calls it only once."""
    if device == "cpu":
        return "cpu"
    if (fault := _fault(try_gpu)) is None:
        return "cuda"
    if device == "cuda":
        fix = f"{_FIX}. Or choose" if visible_gpus() else "`nvidia-smi` shows none either. Choose"
        raise PareflowError(
            f"{library} cannot use a GPU here: {fault}. {fix} the device `auto` or `cpu`."
        )
    _warn_once(library, fault)
    return "cpu"


@cache
def _fault(try_gpu: Callable[[], str | None]) -> str | None:
    return try_gpu()


@cache
def _warn_once(library: str, fault: str) -> None:
    if visible_gpus():
        logger.warning(
            "%s runs on the CPU, as it cannot use the GPU: %s. %s.", library, fault, _FIX
        )


def ran_on(device: str) -> str:
    """For a library's description."""
    return "and a kernel ran on the GPU" if device == "cuda" else "on the CPU"
