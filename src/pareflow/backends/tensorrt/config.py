"""What the user may choose about a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pareflow.errors import PareflowError

MIB = 2**20
_NAMES = {
    "fp32": ("fp32", "float32", "float"),
    "fp16": ("fp16", "float16", "half"),
    "int8": ("int8",),
}


def precision_named(dtype: object) -> str:
    """From `fp16`, `np.float16`, `torch.float16` or `trt.float16`."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2].lower()
    for precision, names in _NAMES.items():
        if name in names:
            return precision
    raise PareflowError(f"{dtype!r} is not a dtype for an engine. Choose from: fp32, fp16, int8.")


@dataclass(frozen=True)
class Settings:
    batch_sizes: Sequence[int] | None = None  # None is the model's own, or 1 and 8
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    use_sparsity: bool = False
    workspace_size: int | None = None  # in bytes
    trtexec: Path | None = None
    device: int = 0
    optimization_level: int | None = None  # None is TensorRT's default, 3

    def __post_init__(self) -> None:
        if not all(1 <= size <= 4096 for size in self.batch_sizes or ()):
            raise PareflowError(f"Batch sizes are from 1 to 4,096, not {self.batch_sizes}.")
        if not all(size >= 1 for shape in self.shapes.values() for size in shape):
            raise PareflowError(f"Every size must be at least 1, unlike in {self.shapes}.")
        if self.optimization_level not in (None, *range(6)):
            raise PareflowError(
                f"The optimization level is from 0 to 5, not {self.optimization_level!r}."
            )
        if self.workspace_size is not None and self.workspace_size < MIB:
            raise PareflowError(
                f"workspace_size is in bytes, and {self.workspace_size} is too few. 1 GiB is 2**30."
            )

    def options(self) -> list[str]:
        """As `pareflow engine` takes them."""
        options = [f"--batch={size}" for size in self.batch_sizes or ()]
        options += [f"--shape={n}={'x'.join(map(str, s))}" for n, s in self.shapes.items()]
        options += ["--sparsity"] if self.use_sparsity else []
        options += [f"--workspace-mib={self.workspace_size // MIB}"] if self.workspace_size else []
        options += [f"--device={self.device}"] if self.device else []
        if self.optimization_level is not None:
            options.append(f"--optimization-level={self.optimization_level}")
        return options + ([f"--trtexec={self.trtexec}"] if self.trtexec else [])
