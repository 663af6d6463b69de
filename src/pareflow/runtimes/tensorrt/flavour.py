"""The installed TensorRT: `tensorrt` 10 or 11, or `tensorrt_rtx`."""

import logging
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from pareflow.errors import PareflowError, UnavailableError, first_line
from pareflow.gpu.driver import Gpu

logger = logging.getLogger(__name__)

FULL, RTX = "tensorrt", "tensorrt_rtx"
T = TypeVar("T")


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
        if name == FULL and int(self.version.partition(".")[0]) < 10:
            raise UnavailableError(f"TensorRT {self.version} is too old. Install 10 or later.")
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

    def complaints(self) -> str:
        """What it logged since the last call that succeeded."""
        said = "; ".join(list(dict.fromkeys(self._errors))[:3])
        self._errors.clear()
        return said or "it gives no reason"

    def require_support(self, gpu: Gpu) -> None:
        """RTX would build for any GPU, and then fail to load the engine."""
        if self.name == RTX and self.architecture(gpu) is None:
            raise UnavailableError(
                f"tensorrt-rtx {self.version} does not support the {gpu.name} (compute capability "
                f"{gpu.capability}). Run `pip install tensorrt`, which needs NVIDIA's index."
            )

    def architecture(self, gpu: Gpu) -> Any:
        """In RTX's list of those that it builds for, or None."""
        return self.api.ComputeCapability.__members__.get(f"SM{gpu.capability.replace('.', '')}")


def installed_flavours() -> list[str]:
    return [name for name in (FULL, RTX) if find_spec(name)]


@cache
def open_flavour(name: str) -> Flavour:
    return Flavour(name)


def choose_flavour(preferred: str = FULL) -> Flavour:
    if not (names := installed_flavours()):
        raise UnavailableError(
            "TensorRT is not installed. Run `pip install tensorrt`, or for a GeForce or RTX GPU, "
            "`pip install tensorrt-rtx`."
        )
    return open_flavour(preferred if preferred in names else names[0])


def _logger(api: Any, errors: list[str]) -> Any:
    severities = api.ILogger.Severity

    class Logger(api.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(severities.ERROR):
                errors.append(" ".join(message.split()).rstrip("."))
            elif severity == severities.WARNING:
                logger.warning("TensorRT: %s", message.strip())

    return Logger()
