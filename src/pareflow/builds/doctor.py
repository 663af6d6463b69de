"""`pareflow doctor`: what the runtimes need, what of it is here, and how to get the rest."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal, NamedTuple

from pareflow.backends import BACKENDS
from pareflow.backends.registry import find_backend
from pareflow.backends.tensorrt.cuda.driver import cuda_version, find_gpu, list_gpus
from pareflow.backends.tensorrt.trtexec import Trtexec
from pareflow.builds.checks import check
from pareflow.errors import PareflowError, UnavailableError, first_line

_TOOLKIT, _TRTEXEC = "/usr/local/cuda/bin", "/usr/src/tensorrt/bin"  # NVIDIA's usual places
_OPTIONAL = ("trtexec", "PyCUDA", "CUDA toolkit")


class Finding(NamedTuple):
    part: str
    status: Literal["ok", "missing", "optional"]  # the last is absent too, and nothing needs it
    detail: str  # what it is, or how to get it


class _NotInstalledError(PareflowError):
    """A runtime that pareflow can do without."""


def examine() -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "Driver": _driver,
        "GPU": _gpus,
        **{traits.title: partial(_runtime, name) for name, traits in BACKENDS.items()},
        "trtexec": _trtexec,
        "PyCUDA": _pycuda,
        "CUDA toolkit": _toolkit,
        "Libraries": _libraries,  # last, as it lists those that the others loaded
    }
    findings = []
    for part, describe in checks.items():
        try:
            findings.append(Finding(part, "ok", describe()))
        except PareflowError as error:
            optional = part in _OPTIONAL or isinstance(error, _NotInstalledError)
            findings.append(Finding(part, "optional" if optional else "missing", str(error)))
    return findings


def _driver() -> str:
    try:
        cuda = cuda_version()
    except UnavailableError as error:
        raise PareflowError(
            f"{error} On a machine with one, install the driver until `nvidia-smi` works. A "
            "container also needs `--gpus all`."
        ) from None
    file = Path("/sys/module/nvidia/version")
    return f"{file.read_text().strip() if file.exists() else 'present'}, for CUDA up to {cuda}"


def _gpus() -> str:
    if find_gpu(0) is None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise PareflowError("None." if visible is None else f"CUDA_VISIBLE_DEVICES is '{visible}'.")
    gpus = enumerate(list_gpus())
    return "; ".join(f"{i}: {gpu.name}, compute capability {gpu.capability}" for i, gpu in gpus)


def _runtime(name: str) -> str:
    gpu, libraries = find_gpu(0) is not None, BACKENDS[name].libraries
    if name == "tensorrt":  # in this process, for `_libraries` to see what it loads
        return find_backend(name).describe("cuda" if gpu else "cpu")
    if libraries and not any(any(distributions(name=library)) for library in libraries):
        raise _NotInstalledError(f"It is not installed. The `{name}` extra has it.")
    return check(name, gpu=gpu)


def _toolkit() -> str:
    if not (nvcc := shutil.which("nvcc")):
        hidden = shutil.which("nvcc", path=_TOOLKIT)
        fix = f"Add {_TOOLKIT} to PATH." if hidden else "See developer.nvidia.com/cuda-downloads."
        raise PareflowError(f"There is no nvcc on PATH; only installing PyCUDA needs it. {fix}")
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    return f"{match[1] if (match := re.search(r'release ([0-9.]+)', said)) else '?'}, at {nvcc}"


def _pycuda() -> str:
    try:
        from pycuda import driver
    except ImportError as error:
        raise PareflowError(
            f"It cannot be imported ({first_line(error)}). Only a program that passes PyCUDA's "
            "objects needs it: install the `pycuda` extra."
        ) from None
    return f"built for CUDA {'.'.join(map(str, driver.get_version()[:2]))}"


def _trtexec() -> str:
    if not (found := shutil.which("trtexec") or shutil.which("trtexec", path=_TRTEXEC)):
        raise PareflowError("It is in NVIDIA's archives of TensorRT, and not in pip's.")
    return f"{Trtexec.at(found).version}, at {found}"


def _libraries() -> str:
    maps = Path("/proc/self/maps").read_text(errors="replace")
    pattern = r"/.*/lib(?:cuda|cudart|nvinfer|tensorrt_rtx)\.so[.\d]*$"
    loaded = sorted(set(re.findall(pattern, maps, re.MULTILINE)))
    search_path = f"LD_LIBRARY_PATH is {os.environ.get('LD_LIBRARY_PATH') or 'not set'}"
    if not loaded:
        raise PareflowError(f"None of NVIDIA's was loaded. {search_path}.")
    return "\n".join([*loaded, search_path])
