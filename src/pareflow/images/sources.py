"""The photographs that the `data` section names."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pareflow.images.config import Archive
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.imagenette import IMAGENETTE, fetch_imagenette
from pareflow.images.loading import Photograph, photographs_in
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sample import sample_photographs
from pareflow.images.transforms import resize_and_crop
from pareflow.sections import locate

Role = Literal["calibration", "evaluation"]


def find_source(
    source: str, role: Role, digest: Callable[[Path], str], archive: Archive | None = None
) -> list[Photograph]:
    """The photographs of `sample`, of `imagenette` or of a folder."""
    if source == "sample":
        return sample_photographs(role)
    if source == "imagenette":
        folder = fetch_imagenette(archive or IMAGENETTE)
        return photographs_in(folder / ("train" if role == "calibration" else "val"), digest)
    return photographs_in(locate(source), digest)


def cropped_again(
    crops: Crops, preprocessing: Preprocessing, folder: Path, digest: Callable[[Path], str]
) -> Crops:
    """An evaluation set, from its files, so that a smaller input is scored as it will be served."""
    source = find_source(crops.source, "evaluation", digest, crops.archive)
    by_name = {photograph.name: photograph for photograph in source}
    with (folder / PIXELS).open("wb") as stream:
        for name in crops.names:
            stream.write(resize_and_crop(by_name[name].read()[0], preprocessing).tobytes())
    return replace(crops, folder=folder, preprocessing=preprocessing)
