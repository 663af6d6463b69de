"""The installed TensorRT: `tensorrt` from 8.5 on, or `tensorrt_rtx`."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any, TypeVar

from pareflow.backends.tensorrt.cuda.driver import Gpu, cuda_version, list_gpus
from pareflow.errors import PareflowError, UnavailableError, first_line

logger = logging.getLogger(__name__)

FULL, RTX = "tensorrt", "tensorrt_rtx"
OLDEST = (8, 5)  # of the full one
T = TypeVar("T")
# TensorRT says these of nearly every model. The engine's check shows whether they matter.
_ROUTINE = re.compile(
    "INT64 weights|converting weights between|magnitude of the weights|list of affected weights|"
    "subnormal|scales to fp32"
)


class Flavour:
    """The module, and the one logger that TensorRT allows a process."""

    def __init__(self, name: str) -> None:
        try:
            self.api: Any = import_module(name)
        except (ImportError, OSError) as error:
            raise UnavailableError(
                f"{name} cannot be imported: {first_line(error)}. `pareflow doctor` says more."
            ) from error
        self.name, self.version = name, ".".join(self.api.__version__.split(".")[:3])
        self.numbers = _numbers(self.version)
        if name == FULL and self.numbers < OLDEST:
            raise UnavailableError(f"TensorRT {self.version} is too old. Install 8.5 or later.")
        self._errors: list[str] = []
        self.logger = _logger(self.api, self._errors)
        if name == FULL:  # RTX ships no plugins
            self.api.init_libnvinfer_plugins(self.logger, "")

    def require(self, result: T | None, doing: str) -> T:
        """TensorRT fails by returning None or False, and tells only its logger why."""
        if result is None or result is False:
            raise PareflowError(f"TensorRT could not {doing}: {self.complaints()}.")
        self._errors.clear()
        return result

    @contextmanager
    def raising(self, doing: str) -> Iterator[None]:
        """For the calls whose bindings raise instead, without the reason."""
        try:
            yield
        except (RuntimeError, TypeError, ValueError) as error:
            self._errors.append(first_line(error))
            raise PareflowError(f"TensorRT could not {doing}: {self.complaints()}.") from error

    def complaints(self) -> str:
        """What it logged since the last call that succeeded."""
        said = "; ".join(list(dict.fromkeys(self._errors))[:3])
        self._errors.clear()
        return said or "it gives no reason"

    def describe(self, device: str) -> str:
        """Its version. For `cuda`, it must support every GPU here."""
        for gpu in list_gpus() if device == "cuda" else ():
            self.require_support(gpu, cuda_version())
        return self.version

    def require_support(self, gpu: Gpu, cuda: str) -> None:
        """`cuda` is the driver's. RTX would build for any GPU, and then fail to load the engine."""
        capability, version = _numbers(gpu.capability), self.numbers
        if capability < (7, 0) and (self.name == RTX or version >= (10,)):
            needed = "TensorRT 8.6"
        elif capability < (7, 5) and (self.name == RTX or version >= (10, 5)):
            needed = "TensorRT 10.4 or earlier"
        elif self.name == RTX and self.architecture(gpu) is None:
            needed = "the full TensorRT, from NVIDIA's index"
        elif self.name == FULL and capability >= (10, 0) and version < (10, 8):
            needed = "TensorRT 10.8 or later"
        elif _numbers(cuda) < (13,) and any(distributions(name=f"{self.name}_cu13_bindings")):
            needed = f"a build for CUDA 12, as its driver is for CUDA {cuda}"
        else:
            return
        raise UnavailableError(
            f"{self.name} {self.version} does not support the {gpu.name} (compute capability "
            f"{gpu.capability}), which needs {needed}. Run `pareflow install-gpu`."
        )

    def architecture(self, gpu: Gpu) -> Any:
        """In RTX's list of those that it builds for, or None."""
        return self.api.ComputeCapability.__members__.get(f"SM{gpu.capability.replace('.', '')}")


def installed_flavours() -> list[str]:
    """A mere folder of that name is none."""
    return [name for name in (FULL, RTX) if (spec := find_spec(name)) and spec.origin]


@cache
def open_flavour(name: str) -> Flavour:
    return Flavour(name)


def choose_flavour(preferred: str | None = None) -> Flavour:
    if not (names := installed_flavours()):
        raise UnavailableError("TensorRT is not installed. Run `pareflow install-gpu`.")
    return open_flavour(preferred if preferred and preferred in names else names[0])


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _logger(api: Any, errors: list[str]) -> Any:
    severities = api.ILogger.Severity

    class Logger(api.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(severities.ERROR):
                errors.append(" ".join(message.split()).rstrip("."))
            elif severity == severities.WARNING and not _ROUTINE.search(message):
                logger.warning("TensorRT: %s", message.strip())

    return Logger()
