"""Which builds suit a machine."""

from dataclasses import dataclass

from pareflow.builds.machine import Machine, MajorMinor
from pareflow.errors import UnavailableError

PARTS = ("torch", "cuda-bindings", "onnxruntime", "tensorrt")  # in the order of installing

# As in requirements.lock, which a test holds them to. PyPI's builds of these are for CUDA 13.
TORCH, TORCHVISION, ONNXRUNTIME, TENSORRT_RTX = "2.14.1", "0.29.1", "1.32.0", "1.7.1.116"

_MAXWELL, _PASCAL, _VOLTA, _TURING = (5, 0), (6, 0), (7, 0), (7, 5)
_RTX = {_TURING, (8, 0), (8, 6), (8, 9), (12, 0), (12, 1)}
_NVIDIA, _PYTORCH = "https://pypi.nvidia.com", "https://download.pytorch.org/whl/cu126"

# By module, the distributions that write the same files as another build of it does.
FAMILIES = {
    "torch": r"torch|torchvision|nvidia-(cudnn|cusparselt|nccl|nvshmem)-cu\d+",
    "cuda.bindings": r"cuda-bindings",
    "onnxruntime": r"onnxruntime(-gpu)?",
    "tensorrt": r"tensorrt(-cu\d+)?(-libs|-bindings)?",
    "tensorrt_rtx": r"tensorrt-rtx(-cu\d+)?(-libs|-bindings)?",
}


@dataclass(frozen=True)
class Build:
    module: str
    requirements: tuple[str, ...]
    index: str | None = None  # where PyPI lacks it


def choose_builds(machine: Machine, torch_cuda: int | None = None) -> dict[str, list[Build]]:
    """For each part, the builds to try, best first. With none, the part stays as it is.

    `torch_cuda` is the major version of the CUDA libraries that came with torch, if any did.
    """
    oldest = min(machine.capabilities)
    if oldest < _MAXWELL:
        raise UnavailableError(
            f"No build has kernels for compute capability {oldest[0]}.{oldest[1]}."
        )
    if machine.cuda < (12, 0):
        raise UnavailableError(
            f"The driver is for CUDA {machine.cuda[0]}.{machine.cuda[1]}, and every build needs "
            "12 or later. Update it to 525 or later."
        )
    # A driver runs any build of its own major version or an earlier one. 13 starts at Turing.
    cuda = 13 if machine.cuda >= (13, 0) and oldest >= _TURING else 12
    bindings = Build("cuda.bindings", (f"cuda-bindings>=12.9,<{cuda + 1}",))
    if cuda == 12 and machine.architecture != "x86_64":  # such as a Jetson, which brings its own
        return {part: [bindings] if part == "cuda-bindings" else [] for part in PARTS}
    return {
        "torch": [_torch(cuda, oldest)],
        "cuda-bindings": [bindings],
        "onnxruntime": _onnxruntime(cuda, oldest, torch_cuda),
        "tensorrt": _tensorrt(cuda, oldest, machine),
    }


def _torch(cuda: int, oldest: MajorMinor) -> Build:
    if cuda == 13:
        return Build("torch", (f"torch=={TORCH}", f"torchvision=={TORCHVISION}"))
    if oldest >= _VOLTA:  # PyPI's last for CUDA 12
        return Build("torch", ("torch==2.10.0", "torchvision==0.25.0"))
    # The last with kernels for Maxwell and Pascal.
    return Build("torch", ("torch==2.14.1+cu126", "torchvision==0.29.1+cu126"), _PYTORCH)


def _onnxruntime(cuda: int, oldest: MajorMinor, torch_cuda: int | None) -> list[Build]:
    """It shares torch's libraries: an environment has room for only one cuDNN."""
    if oldest < _PASCAL or (torch_cuda and not 12 <= torch_cuda <= cuda):
        return []
    version = ONNXRUNTIME if (torch_cuda or cuda) == 13 else "1.26.0"  # PyPI's last for CUDA 12
    if torch_cuda:
        return [Build("onnxruntime", (f"onnxruntime-gpu=={version}",))]
    cudnn = ["nvidia-cudnn-cu12<9.11"] if oldest < _TURING else []  # later ones start at Turing
    return [Build("onnxruntime", (f"onnxruntime-gpu[cuda,cudnn]=={version}", *cudnn))]


def _tensorrt(cuda: int, oldest: MajorMinor, machine: Machine) -> list[Build]:
    if oldest < _VOLTA:
        has_bindings = oldest >= _PASCAL and machine.python == (3, 11)
        return [Build("tensorrt", ("tensorrt==8.6.1.post1",), _NVIDIA)] if has_bindings else []
    if oldest < _TURING:
        return [Build("tensorrt", ("tensorrt-cu12==10.4.0",), _NVIDIA)]
    # Its package on PyPI fetches the libraries from NVIDIA's index, which may be out of reach.
    full = Build("tensorrt", (f"tensorrt-cu{cuda}>=10.8,<12",))
    rtx = Build("tensorrt_rtx", (f"tensorrt-rtx-cu{cuda}=={TENSORRT_RTX}",))
    has_rtx = machine.architecture == "x86_64" and set(machine.capabilities) <= _RTX
    return [full, rtx] if has_rtx else [full]
