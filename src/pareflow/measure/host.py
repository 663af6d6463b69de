"""The machine that a measurement belongs to."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from pareflow.backends import BACKENDS
from pareflow.machine import usable_cores, visible_gpus

# The features that decide which kernels run. Other flags come and go with the kernel's version.
_VECTOR_FLAG = re.compile(r"s?sse|avx|amx|fma|f16c|asimd|sve|i8mm|bf16")
# A repair, such as another LD_LIBRARY_PATH, changes no version. It shows only in what loads.
_GPU_CHECKS = {  # by name, the package and the code that loads it
    "driver": ("cuda", "from cuda.bindings.driver import cuInit; assert not cuInit(0)[0]"),
    **{name: (name, f"import {name}") for name in ("tensorrt", "tensorrt_rtx")},
}


@dataclass(frozen=True)
class Host:
    name: str  # `PAREFLOW_HOST`, or an alias: results get passed on, and the real name must not
    machine: str  # tells apart machines that share a name
    system: str
    cpu: str
    flags: list[str]
    cores: int
    gpus: list[str]
    libraries: dict[str, str]
    broken: list[str] = field(default_factory=list)  # what a GPU needs, and cannot be loaded


@cache
def describe_host() -> Host:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE))
    flags = (cpu.get("flags") or cpu.get("Features", "")).split()
    libraries = {"python": platform.python_version()}
    for library in ("numpy", *(name for each in BACKENDS.values() for name in each.libraries)):
        with suppress(metadata.PackageNotFoundError):
            libraries[library] = metadata.version(library)
    identity, gpus = f"pareflow{_read('/etc/machine-id')}", visible_gpus()
    return Host(
        name=os.environ.get("PAREFLOW_HOST") or f"host-{_hashed(identity + platform.node())[:6]}",
        machine=_hashed(identity)[:12],  # hashed, as systemd asks: the id itself is confidential
        system=f"{platform.system()} {platform.machine()}",
        cpu=cpu.get("model name") or platform.processor() or platform.machine(),
        flags=sorted(filter(_VECTOR_FLAG.match, flags)),
        cores=usable_cores(),
        gpus=gpus,
        libraries=libraries,
        broken=_broken() if gpus else [],
    )


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _broken() -> list[str]:
    """One process tries all that are installed. Only if that fails does each get its own."""
    loading = {name: code for name, (package, code) in _GPU_CHECKS.items() if find_spec(package)}
    if len(loading) < 2 or _fails("\n".join(loading.values())):
        loading = {name: code for name, code in loading.items() if not _fails(code)}
    return [name for name in _GPU_CHECKS if name not in loading]


def _fails(code: str) -> bool:
    """In a process of its own, which a broken library may crash."""
    return bool(subprocess.run([sys.executable, "-P", "-c", code], capture_output=True).returncode)


def _read(system_file: str) -> str:
    return Path(system_file).read_text() if Path(system_file).exists() else ""
