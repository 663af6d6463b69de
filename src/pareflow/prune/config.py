"""The `prune` section: the variants."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from pareflow.models.artifact import ORIGINAL
from pareflow.sections import BatchSize, Count, Device, Name, Section, Seed, Size, Threads


class FinetuneConfig(Section):
    epochs: Count = Field(20, description="The most passes over the photographs")
    minutes: Annotated[float, Field(gt=0, le=100_000)] | None = Field(
        None, description="Train for this long instead. The result then depends on the host's speed"
    )
    batch_size: BatchSize = Field(32, description="At most")
    learning_rate: Annotated[float, Field(ge=1e-7, le=1)] | None = Field(
        None,
        description="The peak step, relative to the size of a filter's weights. `null` sets it "
        "by how sensitive the network is",
    )
    patience: Count | None = Field(
        None, description="Stop after this many epochs without a better validation loss"
    )
    device: Device = Field("auto", description="As `measure.device`")

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.minutes and "epochs" in self.model_fields_set:
            raise ValueError("give epochs or minutes, not both.")
        return self


class VariantConfig(Section):
    ratio: Annotated[float, Field(ge=0, le=0.99)] | None = Field(
        None, description="The share of each layer's channels to remove, from 0 to 0.99"
    )
    macs: Annotated[float, Field(ge=0.001, le=1)] | None = Field(
        None, description="The most work to keep, as a share of the original's multiply-accumulates"
    )
    speedup: Annotated[float, Field(ge=1.01)] | None = Field(
        None, description="How many times as fast to make it, in ONNX Runtime on this host's CPU"
    )
    size: Size | Literal["auto"] | None = Field(
        None,
        description="A smaller input: its side, `[height, width]`, or `auto` under a budget",
    )
    batch: BatchSize = Field(1, description="What `speedup` is measured at")
    threads: Threads | None = Field(None, description="The same; `null` is every core")
    factor: bool = Field(
        True, description="With a budget, `false` factors no layer, as suits a GPU"
    )
    drop_blocks: bool = Field(True, description="With a budget, `false` keeps every residual block")
    merge_tokens: bool = Field(
        True, description="With a budget, `false` keeps all of a transformer's tokens"
    )
    repair: Literal["refit", "none"] = Field(
        "refit", description="With `ratio`, `none` leaves the remaining weights as they are"
    )
    seed: Seed = Field(0, description="Seeds the sampling in refitting and fine-tuning")
    device: Device = Field("auto", description="Where it is refitted; as `measure.device`")
    finetune: FinetuneConfig | None = Field(
        None, description="Train afterwards, as in `{minutes: 6}`. In a file, `true` is `{}`"
    )

    @field_validator("finetune", mode="before")
    @classmethod
    def _true_means_the_defaults(cls, value: object) -> object:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("size", mode="wrap")
    @classmethod
    def _names_its_forms(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(
                f"{value!r} is not a side such as 160, [height, width], or auto."
            ) from None

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        goals = 3 - [self.ratio, self.macs, self.speedup].count(None)
        if goals > 1 or not (goals or self.size):
            raise ValueError("give exactly one of ratio, macs and speedup, or only a size.")
        if self.size == "auto" and not self.has_budget:
            raise ValueError("`size: auto` needs a budget. Add macs or speedup, or give a number.")
        if self.repair == "none" and self.has_budget:
            raise ValueError("macs and speedup always refit. Remove `repair`, or use a ratio.")
        if self.speedup is None and self.model_fields_set & {"batch", "threads"}:
            raise ValueError("batch and threads say how speedup is measured. Remove them.")
        if self.finetune and self.unchanged:
            raise ValueError("the unpruned model is the reference. Remove `finetune`.")
        return self

    @property
    def unchanged(self) -> bool:
        return (self.ratio == 0 or self.macs == 1) and self.size in (None, "auto")

    @property
    def has_budget(self) -> bool:
        return self.macs is not None or self.speedup is not None

    @property
    def refits(self) -> bool:
        return (
            not self.unchanged and (self.has_budget or bool(self.ratio)) and self.repair == "refit"
        )

    def is_timed(self) -> bool:
        return self.speedup is not None or bool(self.finetune and self.finetune.minutes)

    def wants_gpu(self) -> bool:
        trains_there = self.finetune is not None and self.finetune.device != "cpu"
        return trains_there or (self.refits and self.device != "cpu")


_MinChannels = Annotated[Count, Field(description="No layer is made narrower than this")]


class PruneConfig(VariantConfig):
    min_channels: _MinChannels = 2


class PruneParams(Section):
    min_channels: _MinChannels = 2
    variants: dict[Name, VariantConfig] = Field(
        min_length=1,
        description="Names, each with one of `ratio`, `macs` and `speedup`, or a `size`",
    )

    @field_validator("variants")
    @classmethod
    def _names_do_not_clash(cls, variants: dict[str, VariantConfig]) -> dict[str, VariantConfig]:
        if ORIGINAL in variants and not variants[ORIGINAL].unchanged:
            raise ValueError(f"'{ORIGINAL}' means the unpruned model. Rename that variant.")
        if len({name.casefold() for name in variants}) < len(variants):
            raise ValueError("two names differ only in case, as folders may not. Rename one.")
        return variants


def baseline_of(variants: dict[str, VariantConfig]) -> str:
    """What speed-ups are relative to."""
    return next((name for name, variant in variants.items() if variant.unchanged), ORIGINAL)
