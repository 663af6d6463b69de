"""Whether an installed library works here. Each is tried in a process that it may crash."""

import subprocess
import sys
from importlib import metadata
from typing import Any

from pareflow.backends.registry import find_backend
from pareflow.backends.tensorrt.cuda.driver import cuda_version
from pareflow.backends.tensorrt.flavour import FULL, RTX, open_flavour
from pareflow.errors import PareflowError, first_line
from pareflow.sections import Device


def check(module: str, *, gpu: bool) -> str:
    """Its version and where it runs, or else an error that says why not."""
    command = [sys.executable, "-P", "-m", __name__, module, "cuda" if gpu else "cpu"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode not in (0, 1) or not result.stdout.strip():
        raise PareflowError(f"Loading {module} ends the process, with status {result.returncode}.")
    said = result.stdout.strip().splitlines()[-1]
    if result.returncode:
        raise PareflowError(said)
    return said


def _describe(module: str, device: Device) -> str:
    if module in (FULL, RTX):
        return open_flavour(module).describe(device)
    if module != "cuda.bindings":
        return find_backend(module).describe(device)
    version = metadata.version("cuda-bindings")
    if device == "cuda" and int(version.partition(".")[0]) > float(cuda_version()):
        raise PareflowError(f"cuda-bindings {version} is newer than the driver.")
    return version


def _main(module: str, device: Any) -> int:
    try:
        said, status = _describe(module, device), 0
    except PareflowError as error:
        said, status = f"{first_line(error)}.", 1
    except Exception as error:  # a broken library may raise anything
        said, status = f"{module} cannot be loaded: {first_line(error)}.", 1
    sys.stdout.write(f"\n{said}\n")  # on the last line, whatever the library printed
    return status


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
