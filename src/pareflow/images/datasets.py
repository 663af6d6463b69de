"""From sources of photographs to a calibration set and an evaluation set that share none."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pareflow.errors import PareflowError, some_of
from pareflow.images.classes import ClassIndex
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.draw import calibration_order, class_spread_order
from pareflow.images.imagenette import Archive, fetch_imagenette
from pareflow.images.loading import Photograph, UnreadableError, photographs_in
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sample import sample_photographs
from pareflow.images.transforms import resize_and_crop

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pool:
    """The photographs that a set may be drawn from."""

    source: str
    photographs: Sequence[Photograph]
    limit: int


def find_source(
    source: str | Path,
    role: Literal["calibration", "evaluation"],
    digest: Callable[[Path], str],
    imagenette: Archive,
) -> list[Photograph]:
    """The photographs of `sample`, of `imagenette` or of a folder."""
    if source == "sample":
        return sample_photographs(role)
    if source == "imagenette":
        source = fetch_imagenette(imagenette) / ("train" if role == "calibration" else "val")
    return photographs_in(Path(source), digest)


def write_sets(
    folder: Path,
    calibration: Pool,
    evaluation: Pool,
    preprocessing: Preprocessing,
    classes: ClassIndex,
    seed: int = 0,
) -> tuple[Crops, Crops]:
    """Draw both sets into `calibration/` and `evaluation/` below `folder`."""
    evaluation_labels = _labels(evaluation, classes)
    calibration_labels = _labels_if_any(calibration, classes)

    order = calibration_order(calibration.photographs, evaluation.photographs, seed)
    first, used = _write(
        folder / "calibration", calibration, order, calibration_labels, preprocessing, set()
    )
    order = class_spread_order(evaluation.photographs, seed)
    second, _ = _write(
        folder / "evaluation", evaluation, order, evaluation_labels, preprocessing, used
    )
    second = replace(second, class_names=list(classes.names))
    second.write_index()
    return first, second


def draw_from_folder(
    source: Path,
    folder: Path,
    preprocessing: Preprocessing,
    limit: int,
    classes: ClassIndex | None = None,
    seed: int = 0,
) -> Crops:
    """A calibration set, for a command that has no evaluation set to keep it apart from."""
    pool = Pool(str(source), photographs_in(source, digest=str), limit)
    labels = _labels_if_any(pool, classes) if classes else None
    order = class_spread_order(pool.photographs, seed)
    return _write(folder, pool, order, labels, preprocessing, set())[0]


def _labels_if_any(pool: Pool, classes: ClassIndex) -> dict[str | None, int] | None:
    """Calibration needs no labels, so its folders may mean anything."""
    try:
        return _labels(pool, classes)
    except PareflowError:
        return None


def _labels(pool: Pool, classes: ClassIndex) -> dict[str | None, int] | None:
    """The model's output for each class folder, or None for a flat folder."""
    folders = sorted({p.class_folder for p in pool.photographs if p.class_folder})
    if not folders:
        return None
    if loose := [p.name for p in pool.photographs if p.class_folder is None]:
        raise PareflowError(
            f"{pool.source} has class folders ({some_of(folders)}) and photographs in none of "
            f"them ({some_of(loose)}). Move those into a class folder, or out."
        )
    try:
        return {folder: classes.index(folder) for folder in folders}
    except PareflowError as error:
        raise PareflowError(f"{pool.source}: {error}") from None


def _write(
    folder: Path,
    pool: Pool,
    order: Sequence[Photograph],
    labels: dict[str | None, int] | None,
    preprocessing: Preprocessing,
    taken: set[str],
) -> tuple[Crops, set[str]]:
    """Crop one photograph at a time, up to the limit, passing over those in `taken`."""
    chosen: list[Photograph] = []
    unreadable, withheld, used = [], len(pool.photographs) - len(order), set()
    folder.mkdir(parents=True)
    with (folder / PIXELS).open("wb") as stream:
        for photograph in order:
            if len(chosen) == pool.limit:
                break
            try:
                crop = resize_and_crop(photograph.read(), preprocessing).tobytes()
            except UnreadableError as error:
                logger.warning("%s It is left out.", error)
                unreadable.append(photograph.name)
                continue
            # By its pixels, a copy is known even in another format or with other metadata.
            if (identity := hashlib.sha256(crop).hexdigest()) in taken:
                withheld += 1
                continue
            stream.write(crop)
            chosen.append(photograph)
            used.add(identity)
    if not chosen:
        raise PareflowError(
            f"No photograph is left for {folder.name}: of the {len(pool.photographs)} in "
            f"{pool.source}, {len(unreadable)} are unreadable and {withheld} belong to the other "
            "set. Calibration and evaluation never share a photograph, so add more."
        )
    crops = Crops(
        folder=folder,
        source=pool.source,
        preprocessing=preprocessing,
        names=[photograph.name for photograph in chosen],
        labels=[labels[photograph.class_folder] for photograph in chosen] if labels else None,
        available=len(pool.photographs),
        unreadable=unreadable,
        withheld=withheld,
    )
    crops.write_index()
    logger.info(
        "%s: %d of %d photographs from %s", folder.name, len(crops), crops.available, pool.source
    )
    return crops, used
