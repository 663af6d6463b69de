"""What NVIDIA's driver says about the GPUs. Asking needs no CUDA toolkit."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pareflow.errors import PareflowError, UnavailableError


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str  # such as 8.9


@cache
def driver() -> Any:
    """The driver API of cuda-bindings, initialised."""
    try:
        from cuda.bindings import driver as api

        (status,) = api.cuInit(0)
    except (ImportError, RuntimeError) as error:  # the latter where libcuda is missing
        raise UnavailableError("There is no NVIDIA GPU here: no driver is installed.") from error
    if status:
        raise UnavailableError(f"There is no NVIDIA GPU here: the driver answers {status.name}.")
    return api


def checked(result: tuple[Any, ...], doing: str) -> Any:
    """The value of a call to cuda-bindings, which returns a status in front of it."""
    if result[0]:
        raise PareflowError(f"CUDA could not {doing}: {result[0].name}.")
    return result[-1]


def cuda_version() -> str:
    """The latest that the driver can run."""
    version = checked(driver().cuDriverGetVersion(), "tell its version")
    return f"{version // 1000}.{version % 1000 // 10}"


def list_gpus() -> list[Gpu]:
    api, gpus, doing = driver(), [], "describe a GPU"
    major = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    minor = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    for index in range(checked(api.cuDeviceGetCount(), doing)):
        device = checked(api.cuDeviceGet(index), doing)
        name = checked(api.cuDeviceGetName(256, device), doing).partition(b"\0")[0].decode()
        numbers = (checked(api.cuDeviceGetAttribute(n, device), doing) for n in (major, minor))
        gpus.append(Gpu(name, ".".join(map(str, numbers))))
    return gpus


def require_gpu(index: int) -> Gpu:
    gpus = list_gpus()
    if not 0 <= index < len(gpus):
        raise PareflowError(f"There is no GPU {index}: CUDA sees {len(gpus)}, numbered from 0.")
    return gpus[index]


def find_gpu(index: int) -> Gpu | None:
    """None on a machine without any."""
    try:
        return require_gpu(index)
    except UnavailableError:
        return None
