"""The photographs that the `data` section names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pareflow.images.config import BUILT_IN_PHOTOGRAPHS, Archive
from pareflow.images.cropping import cropping
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.imagenette import IMAGENETTE, fetch_imagenette
from pareflow.images.loading import Photograph, photographs_in
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sample import sample_photographs
from pareflow.sections import locate

Role = Literal["calibration", "evaluation"]
ROLES: tuple[Role, Role] = "calibration", "evaluation"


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


def source_named(folder: Path) -> str:
    """So that a folder called `sample` is not taken for the demonstration photographs."""
    return f"./{folder}" if str(folder) in BUILT_IN_PHOTOGRAPHS else str(folder)


def photographs_of(evaluation: Crops) -> list[Photograph]:
    source = find_source(evaluation.source, "evaluation", str, evaluation.archive)
    by_name = {photograph.name: photograph for photograph in source}
    return [by_name[name] for name in evaluation.names]


@contextmanager
def cropped_again(evaluation: Crops, preprocessing: Preprocessing, within: Path) -> Iterator[Crops]:
    """From its files, so that a smaller input is scored as it will be served."""
    if preprocessing == evaluation.preprocessing:
        yield evaluation
        return
    with TemporaryDirectory(dir=within) as folder:
        file, photographs = Path(folder, PIXELS), photographs_of(evaluation)
        with file.open("wb") as stream, cropping(photographs, preprocessing) as results:
            stream.writelines(cropped.result().pixels.tobytes() for cropped in results)
        yield replace(evaluation, folder=Path(folder), preprocessing=preprocessing)
