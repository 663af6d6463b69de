"""The photographs that the `data` section names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from pareflow.images.config import DataConfig
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.imagenette import IMAGENETTE, fetch_imagenette
from pareflow.images.loading import Photograph, photographs_in
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sample import sample_photographs
from pareflow.images.transforms import resize_and_crop

Role = Literal["calibration", "evaluation"]
ROLES: tuple[Role, ...] = get_args(Role)


def find_source(config: DataConfig, role: Role, digest: Callable[[Path], str]) -> list[Photograph]:
    """The photographs of a folder, of `sample` or of `imagenette`."""
    if folder := config.user_files().get(role):
        return photographs_in(folder, digest)
    if getattr(config, role) == "sample":
        return sample_photographs(role)
    archive = fetch_imagenette(config.imagenette or IMAGENETTE)
    return photographs_in(archive / ("train" if role == "calibration" else "val"), digest)


def cropped_again(
    crops: Crops, source: Sequence[Photograph], preprocessing: Preprocessing, folder: Path
) -> Crops:
    """From their files, so that a model with another input is scored just as it will be served."""
    by_name = {photograph.name: photograph for photograph in source}
    with (folder / PIXELS).open("wb") as stream:
        for name in crops.names:
            stream.write(resize_and_crop(by_name[name].read()[0], preprocessing).tobytes())
    return replace(crops, folder=folder, preprocessing=preprocessing)
