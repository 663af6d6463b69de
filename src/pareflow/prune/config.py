"""The `prune` section: the variants."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pareflow.models.artifact import ORIGINAL
from pareflow.sections import BatchSize, Count, Device, Name, Section, Seed, Threads


class FinetuneConfig(Section):
    epochs: Count = Field(20, description="The most passes over the photographs")
    batch_size: BatchSize = Field(32, description="At most; an epoch's batches are made equal")
    learning_rate: float = Field(
        2e-4, ge=1e-7, le=1, description="The peak step, relative to the size of a tensor's values"
    )
    patience: Count = Field(
        5, description="Stop after this many epochs without a better validation loss"
    )
    device: Device = Field("auto", description="As `measure.device`")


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
    batch: BatchSize = Field(1, description="What `speedup` is measured at")
    threads: Threads | None = Field(None, description="The same; `null` is every core")
    factor: bool = Field(
        True, description="With a budget, `false` only removes channels, as suits a GPU"
    )
    repair: Literal["refit", "none"] = Field(
        "refit", description="With `ratio`, `none` leaves the remaining weights as they are"
    )
    seed: Seed = Field(0, description="Seeds the sampling in refitting and fine-tuning")
    finetune: FinetuneConfig | None = Field(
        None, description="Train afterwards, as in `{epochs: 20}`. In a file, `true` is `{}`"
    )

    @field_validator("finetune", mode="before")
    @classmethod
    def _true_means_the_defaults(cls, value: object) -> object:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if [self.ratio, self.macs, self.speedup].count(None) != 2:
            raise ValueError("give exactly one of ratio, macs and speedup.")
        if self.repair == "none" and self.ratio is None:
            raise ValueError("macs and speedup always refit. Remove `repair`, or use a ratio.")
        if self.speedup is None and self.model_fields_set & {"batch", "threads"}:
            raise ValueError("batch and threads say how speedup is measured. Remove them.")
        if self.finetune and self.unchanged:
            raise ValueError("the unpruned model is the reference. Remove `finetune`.")
        return self

    @property
    def unchanged(self) -> bool:
        return self.ratio == 0 or self.macs == 1

    def is_timed(self) -> bool:
        return self.speedup is not None

    def wants_gpu(self) -> bool:
        return self.finetune is not None and self.finetune.device != "cpu"


_MinChannels = Annotated[Count, Field(description="No layer is made narrower than this")]


class PruneConfig(VariantConfig):
    min_channels: _MinChannels = 2


class PruneParams(Section):
    min_channels: _MinChannels = 2
    variants: dict[Name, VariantConfig] = Field(
        min_length=1, description="Names, each with exactly one of `ratio`, `macs` and `speedup`"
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
