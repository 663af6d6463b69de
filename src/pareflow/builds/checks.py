"""Whether an installed library works here. Each is tried in a process that it may crash."""

import subprocess
import sys
from importlib import metadata

from pareflow.backends.registry import find_backend
from pareflow.errors import PareflowError, first_line


def check(module: str, *, gpu: bool) -> str:
    """Its version and where it runs, or else an error that says why not."""
    command = [sys.executable, "-P", "-m", __name__, module, "gpu" if gpu else "cpu"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode not in (0, 1) or not result.stdout.strip():
        raise PareflowError(f"Loading {module} ends the process, with status {result.returncode}.")
    said = result.stdout.strip().splitlines()[-1]
    if result.returncode:
        raise PareflowError(said)
    return said


def _bindings(gpu: bool) -> str:
    from pareflow.backends.tensorrt.cuda.driver import cuda_version

    version = metadata.version("cuda-bindings")
    if gpu and int(version.partition(".")[0]) > float(cuda_version()):
        raise PareflowError(f"cuda-bindings {version} is newer than the driver.")
    return version


def _tensorrt(name: str, gpu: bool) -> str:
    from pareflow.backends.tensorrt.cuda.driver import cuda_version, list_gpus
    from pareflow.backends.tensorrt.flavour import open_flavour

    flavour = open_flavour(name)
    for each in list_gpus() if gpu else ():
        flavour.require_support(each, cuda_version())
    return flavour.version


def _describe(module: str, gpu: bool) -> str:
    if module == "cuda.bindings":
        return _bindings(gpu)
    if module.startswith("tensorrt"):  # of either flavour
        return _tensorrt(module, gpu)
    return find_backend(module).describe("cuda" if gpu else "cpu")


def _main(module: str, device: str) -> int:
    try:
        said, status = _describe(module, device == "gpu"), 0
    except PareflowError as error:
        said, status = f"{first_line(error)}.", 1
    except Exception as error:  # a broken library may raise anything
        said, status = f"{module} cannot be loaded: {first_line(error)}.", 1
    sys.stdout.write(f"\n{said}\n")  # on the last line, whatever the library printed
    return status


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
