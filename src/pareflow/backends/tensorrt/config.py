"""What the user may choose about a build."""

from typing import Annotated, Literal

from pydantic import Field

from pareflow.errors import PareflowError
from pareflow.sections import BatchSize, Count, Section, Some

MIB = 2**20
_ALIASES = {"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16"}


def precision_named(dtype: object) -> str:
    """From `fp16`, `np.float16`, `torch.float16` or `trt.float16`."""
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2].lower()
    if (precision := _ALIASES.get(name, name)) in ("fp32", "fp16", "int8"):
        return precision
    raise PareflowError(f"{dtype!r} is not a dtype for an engine. Choose from: fp32, fp16, int8.")


class EngineConfig(Section):
    precisions: Some[Literal["fp32", "fp16", "int8"]] = Field(
        ["fp32", "fp16", "int8"], description="`int8` needs the variant in `quantize.variants`"
    )
    use_sparsity: bool = Field(False, description="Allow sparse kernels, where weights are 2:4")
    workspace_mib: Count | None = Field(
        None, description="The most scratch memory for one layer; `null` is all of the GPU's"
    )
    trtexec: str | None = Field(
        None, description="Build through this program, of the same version as Python's TensorRT"
    )


class BuildConfig(EngineConfig):
    """With what the pipeline takes from elsewhere, or leaves to its default."""

    batch_sizes: list[BatchSize] | None = Field(
        None, description="Each gets kernels chosen for it. By default the model's own, or 1 and 8"
    )
    shapes: dict[str, list[Count]] = Field({}, description="For inputs with free dimensions")
    device: int = Field(0, ge=0, description="The GPU's number")
    optimization_level: Annotated[int, Field(ge=0, le=5)] | None = Field(
        None, description="A lower one tries fewer kernels, and builds sooner. By default 3"
    )

    @property
    def workspace_size(self) -> int | None:
        return self.workspace_mib and self.workspace_mib * MIB

    def options(self) -> list[str]:
        """As `pareflow engine` takes them."""
        options = [f"--batch={size}" for size in self.batch_sizes or ()]
        options += [f"--shape={n}={'x'.join(map(str, s))}" for n, s in self.shapes.items()]
        options += ["--sparsity"] if self.use_sparsity else []
        options += [f"--workspace-mib={self.workspace_mib}"] if self.workspace_mib else []
        options += [f"--device={self.device}"] if self.device else []
        if self.optimization_level is not None:
            options.append(f"--optimization-level={self.optimization_level}")
        return options + ([f"--trtexec={self.trtexec}"] if self.trtexec else [])
