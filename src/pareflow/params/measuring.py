"""The sections that say how models are timed, scored and chosen."""

from typing import Annotated, Literal

from pydantic import Field

from pareflow.sections import (
    BatchSize,
    Count,
    Device,
    Distinct,
    Points,
    Section,
    Seed,
    Size,
    Some,
    Threads,
)


class MeasureParams(Section):
    runtimes: Some[Literal["onnxruntime", "torch"]] = Field(
        ["onnxruntime", "torch"], description="For the float models"
    )
    device: Device = Field(
        "auto", description="`auto` uses a GPU where the runtime can, and `cuda` insists on one"
    )


class LatencyParams(Section):
    batch_sizes: Some[BatchSize] = Field(
        [1, 8], description="Each up to 4,096. The first is the one that the report decides by"
    )
    threads: Threads | None = Field(
        None, description="`null` is every physical core that the process may use"
    )
    seconds: float = Field(
        2, ge=0.01, le=3600, description="Of timed runs, per model, runtime and batch size"
    )


class TrainingParams(Section):
    batch_sizes: Distinct[BatchSize] = Field([1, 5, 10, 100], description="`[]` turns the step off")
    profiles: int = Field(5, ge=1, le=1000, description="Repeats of the whole measurement")
    runs: Count = Field(100, description="Steps per profile")
    warmups: int = Field(20, ge=0, description="Untimed steps before them. At least one is made")
    max_seconds: Annotated[float, Field(ge=0.001)] | None = Field(
        5, description="For each variant, convolution and batch size; `null` is no limit"
    )
    quantize: bool = Field(False, description="Also time int8 layers, and save int8 checkpoints")
    native: bool = Field(True, description="Also time `Conv2d`")
    image_size: Size | None = Field(
        None, description="A side, or `[height, width]`; `null` is the model's own"
    )
    classes: Count | None = Field(
        None, description="Labels are drawn from the first this many; `null` is all the outputs"
    )
    learning_rate: float = Field(0.01, ge=0, description="Of SGD")
    momentum: float = Field(0.9, ge=0, le=1, description="Of SGD")
    seed: Seed = Field(0, description="Seeds the inputs, labels and dropout")
    mixed_precision: bool = Field(False, description="bfloat16 autocast")
    cuda_graphs: bool = Field(
        False, description="Replay steps as CUDA graphs. A CPU runs without, as the report says"
    )
    threads: Threads | None = Field(None, description="As `latency.threads`")
    device: Device = Field("auto", description="As `measure.device`")


class ReportParams(Section):
    max_accuracy_loss: Points = Field(
        1, description="The most points of top-1 that the recommended model may lose"
    )
    min_agreement: Points = Field(
        95, description="Without labels, the least that it must agree with the original, in percent"
    )
