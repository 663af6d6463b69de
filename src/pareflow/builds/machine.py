"""What decides the builds. Asked of the driver itself, as its bindings are among them."""

import ctypes
import platform
import sys
from dataclasses import dataclass

from pareflow.errors import UnavailableError

MajorMinor = tuple[int, int]


@dataclass(frozen=True)
class Machine:
    cuda: MajorMinor  # the latest that the driver can run
    capabilities: tuple[MajorMinor, ...]  # of each GPU
    architecture: str = "x86_64"
    python: MajorMinor = sys.version_info[:2]


def this_machine() -> Machine:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UnavailableError("There is no NVIDIA GPU here: no Linux driver loads.") from None

    def ask(function: str, *arguments: object, answers: int = 1) -> list[int]:
        values = [ctypes.c_int() for _ in range(answers)]
        if status := getattr(driver, function)(*map(ctypes.byref, values), *arguments):
            raise UnavailableError(
                f"There is no NVIDIA GPU here: the driver answers {function} with error {status}."
            )
        return [value.value for value in values]

    ask("cuInit", 0, answers=0)
    (cuda,), (count,) = ask("cuDriverGetVersion"), ask("cuDeviceGetCount")
    devices = [ask("cuDeviceGet", index)[0] for index in range(count)]
    capabilities = [ask("cuDeviceComputeCapability", device, answers=2) for device in devices]
    return Machine(
        (cuda // 1000, cuda % 1000 // 10),
        tuple((major, minor) for major, minor in capabilities),
        platform.machine(),
    )
