"""The sections that turn a variant's ONNX file into something else."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pareflow.backends.paddle.config import Options
from pareflow.errors import PareflowError
from pareflow.partition.plan import is_timed, plan_files, read_plan
from pareflow.sections import (
    Count,
    Name,
    Points,
    Section,
    Some,
    Variants,
    existing_file,
    locate,
)


class QuantizeParams(Section):
    variants: Variants
    method: Literal["minmax", "percentile", "entropy", "mse"] = Field(
        "mse", description="How ranges are chosen"
    )
    percentile: float = Field(99.999, ge=50, le=100, description="For that method")
    tensorrt_version: Count = Field(8601, description="In the header of `calibration.cache`")
    target: Literal["portable", "vnni"] = Field(
        "portable", description="`vnni` is a little finer, and wrong on x86 CPUs without VNNI"
    )
    max_loss: Points | None = Field(
        1, description="The points of top-1 that the guard allows; `null` turns it off"
    )


class EngineParams(Section):
    variants: Variants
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


class PaddleParams(Section):
    variants: Variants
    algo: str = Field(Options.algo, description="`avg`, `abs_max`, `hist`, `mse` or `KL`")
    hist_percent: float | None = Field(None, description="Only with `hist`; `null` is 0.9999")
    round_type: str = Field(Options.round_type, description="`adaround` is refused")
    is_full_quantize: bool = Field(False, description="Sums, pools and the head run in int8 too")
    bias_correction: bool = Field(False, description="`true` is refused")
    onnx_format: bool = Field(True, description="`false` stores the int8 weights as floats")
    batch_size: int = Field(Options.batch_size, description="Of calibration")
    batch_nums: int = Field(Options.batch_nums, description="The most batches to calibrate on")
    max_loss: float = Field(
        Options.max_loss, description="A model estimated to lose more points than this has failed"
    )

    @model_validator(mode="after")
    def _the_options_work(self) -> Self:
        try:
            Options.of(self)
        except PareflowError as error:
            raise ValueError(error) from None
        return self


def _plan(path: str) -> str:
    try:
        read_plan(locate(path if path and locate(path).is_dir() else existing_file(path)))
    except PareflowError as error:
        raise ValueError(error) from None
    return path


class PlanParams(Section):
    file: Annotated[str, AfterValidator(_plan)] = Field(
        description="A YAML plan, or a folder of Glow profiles"
    )
    only_for: str = Field(
        "*",
        description="The plan is skipped unless `model.source` matches this glob. Given one, "
        "it is also skipped for a model that has none of its cuts",
    )

    @model_validator(mode="before")
    @classmethod
    def _a_path_is_enough(cls, value: object) -> object:
        return {"file": value} if isinstance(value, str) else value

    def user_files(self) -> dict[str, Path]:
        return {file.name: file for file in plan_files(locate(self.file))}

    def is_timed(self) -> bool:
        return is_timed(read_plan(locate(self.file)))


class PartitionParams(Section):
    variants: Variants
    plans: dict[Name, PlanParams] = Field(
        description="Names, each with a path or the keys below. Every plan splits every variant"
    )
    atol: float = Field(1e-6, ge=0, description="Differences above this are counted")
    rtol: float = Field(
        1e-3,
        ge=0,
        description="With the optimiser on, a difference above this share of a tensor's largest "
        "value fails",
    )
