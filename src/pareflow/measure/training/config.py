"""The `training` section."""

from typing import Annotated

from pydantic import Field

from pareflow.sections import BatchSize, Count, Device, Distinct, Section, Seed, Size, Threads

IM2COL, INT8, NATIVE = "im2col", "im2col-int8", "native"


class TrainingConfig(Section):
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

    @property
    def convolutions(self) -> list[str]:
        return [IM2COL, *[INT8] * self.quantize, *[NATIVE] * self.native]
