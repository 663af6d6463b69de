"""What `params.yaml` may hold."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from pareflow.errors import PareflowError, did_you_mean
from pareflow.partition.plan import is_timed, plan_files, read_plan

ORIGINAL = "original"
BUILT_IN_PHOTOGRAPHS = ("sample", "imagenette")

T = TypeVar("T")


def locate(path: str) -> Path:
    """Where a path in `params.yaml` points.

    A queued experiment runs in a copy of the workspace that lacks whatever git does not track.
    DVC_ROOT then names the real workspace. A folder is always taken from there, as git may track
    only a part of it.
    """
    here = Path(path).expanduser()
    return here if here.is_file() else Path(os.environ.get("DVC_ROOT", ".")) / here


def _distinct(values: list[T]) -> list[T]:
    if len(set(values)) < len(values):
        raise ValueError(f"lists a value twice. Use {list(dict.fromkeys(values))}.")
    return values


def _neighbours(path: str) -> list[str]:
    parent = Path(path).parent
    return [str(parent / entry.name) for entry in locate(str(parent)).glob("*")]


def _file(path: str) -> str:
    if not locate(path).is_file():
        raise ValueError(f"there is no file '{path}'.{did_you_mean(path, _neighbours(path))}")
    return path


def _plan(path: str) -> str:
    try:
        read_plan(locate(path if path and locate(path).is_dir() else _file(path)))
    except PareflowError as error:
        raise ValueError(error) from None
    return path


def _photographs(source: str) -> str:
    if source not in BUILT_IN_PHOTOGRAPHS and not (source and locate(source).is_dir()):
        hint = did_you_mean(source, [*BUILT_IN_PHOTOGRAPHS, *_neighbours(source)])
        raise ValueError(f"'{source}' is not sample, imagenette or a folder.{hint}")
    return source


def _source(source: str) -> str:
    if not re.fullmatch(r"(timm|torchvision):\S+|\w+(\.\w+)*:\w+", source):
        raise ValueError(
            f"'{source}' is not timm:NAME, torchvision:NAME or package.module:function."
            + (f" Did you mean 'timm:{source}'?" if re.fullmatch(r"[\w.]+", source) else "")
        )
    return source


def _variant_name(name: str) -> str:
    # The name becomes a folder, a DVC stage, a dotted parameter key and a word in a command.
    if not re.fullmatch(r"\w([\w -]{0,62}\w)?", name):
        usable = re.sub(r"[^\w -]", "_", name)[:64].strip(" -") or "variant"
        raise ValueError(
            "a name has up to 64 letters, digits and underscores, with spaces or hyphens between "
            f"them. Use '{usable}'."
        )
    return name


def _on_unit_scale(values: list[float]) -> list[float]:
    if max(values) > 1:
        raise ValueError(f"is on the 0–1 scale. Use {[round(v / 255, 5) for v in values]}.")
    return values


Count = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=1, le=4096)]
Threads = Annotated[int, Field(ge=1, le=1024)]
Seed = Annotated[int, Field(ge=0, le=2**32)]
Device = Literal["auto", "cpu", "cuda"]
Side = Annotated[int, Field(ge=1, le=8192)]
Size = Side | Annotated[list[Side], Field(min_length=2, max_length=2)]
PerChannel = (Field(min_length=1, max_length=3), AfterValidator(_on_unit_scale))
File = Annotated[str, AfterValidator(_file)]
Photographs = Annotated[str, AfterValidator(_photographs)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def user_files(self) -> dict[str, Path]:
        """The files and folders that this section names, by key. Their content is an input."""
        return {}

    def is_timed(self) -> bool:
        """Whether these values make a step choose by measured time, which binds it to the host."""
        return False


class PreprocessingParams(Section):
    resize: Size | None = None
    crop: Size | None = None
    interpolation: Literal["bilinear", "bicubic"] | None = None
    mean: Annotated[list[Annotated[float, Field(ge=0)]], *PerChannel] | None = None
    std: Annotated[list[Annotated[float, Field(gt=0)]], *PerChannel] | None = None
    channels: Literal["rgb", "bgr", "grey"] | None = None


class ModelParams(Section):
    source: Annotated[str, AfterValidator(_source)]
    weights: File | None = None
    preprocessing: PreprocessingParams = PreprocessingParams()

    def user_files(self) -> dict[str, Path]:
        return {"weights": locate(self.weights)} if self.weights else {}

    def user_modules(self) -> list[str]:
        """Their code is an input of every step that builds the model."""
        module = self.source.partition(":")[0]
        return [] if module in ("timm", "torchvision") else [module]


class ArchiveParams(Section):
    url: Annotated[str, Field(pattern=r"^https?://")]
    checksum: Annotated[str, Field(pattern=r"^(md5:[0-9a-f]{32}|sha256:[0-9a-f]{64})$")]


class DataParams(Section):
    calibration: Photographs = "sample"
    evaluation: Photographs = "sample"
    calibration_images: Count = 256
    evaluation_images: Count = 2000
    classes: File | None = None
    seed: Seed = 0
    imagenette: ArchiveParams | None = None

    def user_files(self) -> dict[str, Path]:
        sources = {"calibration": self.calibration, "evaluation": self.evaluation}
        paths = {key: path for key, path in sources.items() if path not in BUILT_IN_PHOTOGRAPHS}
        if self.classes:
            paths["classes"] = self.classes
        return {key: locate(path) for key, path in paths.items()}


class FinetuneParams(Section):
    epochs: Count = 20
    batch_size: BatchSize = 32
    learning_rate: Annotated[float, Field(ge=1e-7, le=1)] = 2e-4
    patience: Count = 5
    device: Device = "auto"


class VariantParams(Section):
    ratio: Annotated[float, Field(ge=0, le=0.99)] | None = None
    macs: Annotated[float, Field(ge=0.001, le=1)] | None = None
    speedup: Annotated[float, Field(ge=1.01)] | None = None
    batch: BatchSize = 1
    threads: Threads | None = None
    repair: Literal["refit", "none"] = "refit"
    seed: Seed = 0
    finetune: FinetuneParams | None = None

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


class PruneParams(Section):
    min_channels: Count = 2
    variants: Annotated[
        dict[Annotated[str, AfterValidator(_variant_name)], VariantParams], Field(min_length=1)
    ]

    @field_validator("variants")
    @classmethod
    def _names_do_not_clash(cls, variants: dict[str, VariantParams]) -> dict[str, VariantParams]:
        if ORIGINAL in variants and not variants[ORIGINAL].unchanged:
            raise ValueError(f"'{ORIGINAL}' means the unpruned model. Rename that variant.")
        if len({name.casefold() for name in variants}) < len(variants):
            raise ValueError("two names differ only in case, as folders may not. Rename one.")
        return variants


def baseline_of(variants: dict[str, VariantParams]) -> str:
    """What speed-ups are relative to."""
    return next((name for name, variant in variants.items() if variant.unchanged), ORIGINAL)


class QuantizeParams(Section):
    variants: Annotated[list[str], AfterValidator(_distinct)]
    method: Literal["minmax", "percentile", "entropy", "mse"] = "mse"
    percentile: Annotated[float, Field(ge=50, le=100)] = 99.999
    tensorrt_version: Count = 8601
    target: Literal["portable", "vnni"] = "portable"
    max_loss: Annotated[float, Field(ge=0, le=100)] | None = 1


class PlanParams(Section):
    file: Annotated[str, AfterValidator(_plan)]
    only_for: str = "*"

    @model_validator(mode="before")
    @classmethod
    def _a_path_is_enough(cls, value: object) -> object:
        return {"file": value} if isinstance(value, str) else value

    def user_files(self) -> dict[str, Path]:
        return {file.name: file for file in plan_files(locate(self.file))}

    def is_timed(self) -> bool:
        return is_timed(read_plan(locate(self.file)))


class PartitionParams(Section):
    variants: Annotated[list[str], AfterValidator(_distinct)]
    plans: dict[Annotated[str, AfterValidator(_variant_name)], PlanParams]
    atol: Annotated[float, Field(ge=0)] = 1e-6
    rtol: Annotated[float, Field(ge=0)] = 1e-3


class MeasureParams(Section):
    runtimes: Annotated[
        list[Literal["onnxruntime", "torch"]], Field(min_length=1), AfterValidator(_distinct)
    ] = ["onnxruntime", "torch"]
    device: Device = "auto"


class LatencyParams(Section):
    batch_sizes: Annotated[list[BatchSize], Field(min_length=1), AfterValidator(_distinct)] = [1, 8]
    threads: Threads | None = None
    seconds: Annotated[float, Field(ge=0.01, le=3600)] = 2


class TrainingParams(Section):
    batch_sizes: Annotated[list[BatchSize], AfterValidator(_distinct)] = [1, 5, 10, 100]
    profiles: Annotated[int, Field(ge=1, le=1000)] = 5
    runs: Count = 100
    warmups: Annotated[int, Field(ge=0)] = 20
    max_seconds: Annotated[float, Field(ge=0.001)] | None = 5
    quantize: bool = False
    native: bool = True
    image_size: Size | None = None
    classes: Count | None = None
    learning_rate: Annotated[float, Field(ge=0)] = 0.01
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.9
    seed: Seed = 0
    mixed_precision: bool = False
    cuda_graphs: bool = False
    threads: Threads | None = None
    device: Device = "auto"


class Params(Section):
    version: Literal[1] = 1
    model: ModelParams
    data: DataParams = DataParams()
    prune: PruneParams
    quantize: QuantizeParams
    partition: PartitionParams
    measure: MeasureParams = MeasureParams()
    latency: LatencyParams = LatencyParams()
    training: TrainingParams = TrainingParams()

    @model_validator(mode="after")
    def _chosen_variants_exist(self) -> Self:
        known = self.prune.variants
        chosen = {"quantize": self.quantize.variants, "partition": self.partition.variants}
        for key, names in chosen.items():
            for name in names:
                if name not in known:
                    hint = did_you_mean(name, known) or f" Choose from: {', '.join(known)}."
                    raise ValueError(f"{key}.variants: '{name}' is not in prune.variants.{hint}")
        return self
