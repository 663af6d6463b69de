"""The `data` section, and changes to a model's preprocessing."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pareflow.errors import did_you_mean
from pareflow.sections import Count, Section, Seed, Size, existing_file, locate, neighbours

BUILT_IN_PHOTOGRAPHS = ("sample", "imagenette")
LABELLED = "labelled.json"  # whether the evaluation set is, for a step that may not read that


def _photographs(source: str) -> str:
    if source not in BUILT_IN_PHOTOGRAPHS and not (source and locate(source).is_dir()):
        hint = did_you_mean(source, [*BUILT_IN_PHOTOGRAPHS, *neighbours(source)])
        raise ValueError(f"'{source}' is not sample, imagenette or a folder.{hint}")
    return source


def _class_list(path: str) -> str:
    return path if path == "imagenet" else existing_file(path)


def _on_unit_scale(values: list[float]) -> list[float]:
    if max(values) > 1:
        raise ValueError(f"is on the 0–1 scale. Use {[round(v / 255, 5) for v in values]}.")
    return values


_PER_CHANNEL = (Field(min_length=1, max_length=3), AfterValidator(_on_unit_scale))


Photographs = Annotated[str, AfterValidator(_photographs)]


class PreprocessingConfig(Section):
    resize: Size | None = Field(None, description="The shorter side, or `[height, width]`")
    resize_side: Literal["shorter", "longer"] | None = Field(
        None, description="The side that a single `resize` sets"
    )
    crop: Size | None = Field(None, description="The central part that the model sees")
    pad: Annotated[list[Annotated[float, Field(ge=0)]], *_PER_CHANNEL] | None = Field(
        None, description="Fills what the photograph leaves of the crop: RGB, on the 0–1 scale"
    )
    interpolation: Literal["bilinear", "bicubic"] | None = Field(None, description="Of the resize")
    mean: Annotated[list[Annotated[float, Field(ge=0)]], *_PER_CHANNEL] | None = Field(
        None, description="Subtracted from pixels on the 0–1 scale; one value, or one per channel"
    )
    std: Annotated[list[Annotated[float, Field(gt=0)]], *_PER_CHANNEL] | None = Field(
        None, description="Divides them after that"
    )
    channels: Literal["rgb", "bgr", "grey"] | None = Field(None, description="In the model's order")


class Archive(Section):
    """A tar file with `train/` and `val/` inside one folder, each with a folder per class."""

    url: str = Field(pattern=r"^https?://", description="Of a `.tgz` with Imagenette's layout")
    checksum: str = Field(
        pattern=r"^(md5:[0-9a-f]{32}|sha256:[0-9a-f]{64})$", description="`sha256:...` or `md5:...`"
    )


class DataConfig(Section):
    calibration: Photographs = Field(
        "sample",
        description="`sample`, `imagenette` or a folder. Write `./sample` for a folder so named",
    )
    evaluation: Photographs = Field(
        "sample", description="The same. A folder per class gives top-1 and top-5"
    )
    calibration_images: Count = Field(256, description="The most photographs to draw")
    evaluation_images: Count = Field(2000, description="The same")
    classes: Annotated[str, AfterValidator(_class_list)] | None = Field(
        None,
        description="A text file of class names, one a line, in the order of the outputs; or "
        "`imagenet`",
    )
    copies: Literal["similar", "identical"] = Field(
        "similar", description="`identical` counts resized and recompressed copies as new"
    )
    seed: Seed = Field(0, description="Seeds the draw and the hold-out split")
    imagenette: Archive | None = Field(None, description="Another place to get it from")

    def user_files(self) -> dict[str, Path]:
        sources = {"calibration": self.calibration, "evaluation": self.evaluation}
        paths = {key: path for key, path in sources.items() if path not in BUILT_IN_PHOTOGRAPHS}
        if self.classes and self.classes != "imagenet":
            paths["classes"] = self.classes
        return {key: locate(path) for key, path in paths.items()}
