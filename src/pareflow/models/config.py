"""The `model` section."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pareflow.images.config import PreprocessingConfig
from pareflow.models.files import companions, framework_of, names_code
from pareflow.sections import File, Section, existing_file, locate


def _source(source: str) -> str:
    if framework_of(source):
        return existing_file(source)
    if not re.fullmatch(r"(timm|torchvision):\S+|\w+(\.\w+)*:\w+", source):
        is_name = re.fullmatch(r"[\w.]+", source) and not locate(source).exists()
        raise ValueError(
            f"'{source}' is not timm:NAME, torchvision:NAME, package.module:function, or an .onnx, "
            ".keras, .h5 or fastai .pkl file."
            + (f" Did you mean 'timm:{source}'?" if is_name else " A state dict goes in `weights`.")
        )
    return source


class ModelConfig(Section):
    source: Annotated[str, AfterValidator(_source)] = Field(
        description="`timm:NAME`, `torchvision:NAME`, `package.module:function`, or an ONNX, Keras "
        "or fastai file"
    )
    weights: File | None = Field(None, description="A file with a state dict for that architecture")
    trust: bool = Field(
        False, description="Lets a fastai or Keras file run its code while it is loaded"
    )
    preprocessing: PreprocessingConfig = Field(
        PreprocessingConfig(), description="Changes to the model's own"
    )

    @model_validator(mode="after")
    def _a_file_has_its_weights(self) -> Self:
        if self.weights and framework_of(self.source):
            raise ValueError(f"{self.source} has its own weights. Set `weights` to null.")
        return self

    def user_files(self) -> dict[str, Path]:
        if framework_of(self.source):
            file = locate(self.source)
            return {"source": file} | {other.name: other for other in companions(file)}
        return {"weights": locate(self.weights)} if self.weights else {}

    def user_modules(self) -> list[str]:
        """Their code is an input of every step that builds the model."""
        if framework := framework_of(self.source):
            return [framework]
        return [self.source.partition(":")[0]] if names_code(self.source) else []
