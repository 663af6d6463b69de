"""From sources of photographs to a calibration set and an evaluation set that share none."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pareflow.errors import PareflowError, some_of
from pareflow.images.classes import AmbiguousOrderError, ClassIndex
from pareflow.images.config import Archive
from pareflow.images.copies import Seen
from pareflow.images.cropping import cropping
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.draw import calibration_order, class_spread_order
from pareflow.images.loading import Photograph, UnreadableError, photographs_in
from pareflow.images.preprocessing import Preprocessing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pool:
    """The photographs that a set may be drawn from."""

    source: str
    photographs: Sequence[Photograph]
    limit: int
    copies: Literal["similar", "identical"] = "similar"  # what counts as one
    archive: Archive | None = None

    @cached_property
    def folders(self) -> list[str]:
        return sorted({p.class_folder for p in self.photographs if p.class_folder})


def write_sets(
    folder: Path,
    calibration: Pool,
    evaluation: Pool,
    preprocessing: Preprocessing,
    classes: ClassIndex,
    seed: int = 0,
) -> tuple[Crops, Crops]:
    """Draw both sets into `calibration/` and `evaluation/` below `folder`."""
    classes = classes.given_folders(evaluation.folders or calibration.folders)
    labels = _labels(evaluation, classes)

    order = calibration_order(calibration.photographs, evaluation.photographs, seed)
    first, taken = _calibration_set(
        folder / "calibration", calibration, order, preprocessing, classes, seed
    )
    order = class_spread_order(evaluation.photographs, seed)
    second, _ = _draw(folder / "evaluation", evaluation, order, labels, preprocessing, taken)
    second = replace(second, class_names=list(classes.names), seed=seed)
    second.save(second.folder)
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
    order = class_spread_order(pool.photographs, seed)
    classes = classes and classes.given_folders(pool.folders)
    return _calibration_set(folder, pool, order, preprocessing, classes, seed)[0]


def draw_evaluation(
    source: Path, folder: Path, preprocessing: Preprocessing, limit: int, classes: ClassIndex
) -> Crops:
    """For a command that has no calibration set."""
    pool = Pool(str(source.absolute()), photographs_in(source, digest=str), limit)
    labels = _labels(pool, classes.given_folders(pool.folders))
    order = class_spread_order(pool.photographs, 0)
    return _draw(folder, pool, order, labels, preprocessing, Seen(0))[0]


def _calibration_set(
    folder: Path,
    pool: Pool,
    order: Sequence[Photograph],
    preprocessing: Preprocessing,
    classes: ClassIndex | None,
    seed: int,
) -> tuple[Crops, Seen]:
    """Calibration needs no labels, so its folders may mean anything."""
    labels, ambiguity = {}, ""
    try:
        labels = _labels(pool, classes) if classes else {}
    except PareflowError as error:
        ambiguity = str(error) if isinstance(error, AmbiguousOrderError) else ""
    crops, seen = _draw(folder, pool, order, labels, preprocessing, Seen(0))
    crops = replace(crops, seed=seed, ambiguity=ambiguity)
    crops.save(crops.folder)
    return crops, seen


def _labels(pool: Pool, classes: ClassIndex) -> dict[Photograph, int]:
    """The model's output for each photograph. Empty for a flat folder."""
    if not pool.folders:
        return {}
    if loose := [p.name for p in pool.photographs if p.class_folder is None]:
        raise PareflowError(
            f"{pool.source} has class folders ({some_of(pool.folders)}) and photographs in none of "
            f"them ({some_of(loose)}). Move those into a class folder, or out."
        )
    try:
        outputs = classes.labels(pool.folders)
    except PareflowError as error:
        raise type(error)(f"{pool.source}: {error}") from None
    return {p: outputs[p.class_folder] for p in pool.photographs if p.class_folder}


def _draw(
    folder: Path,
    pool: Pool,
    order: Sequence[Photograph],
    labels: Mapping[Photograph, int],
    preprocessing: Preprocessing,
    taken: Seen,
) -> tuple[Crops, Seen]:
    """Crop photographs up to the limit, passing over copies and those in `taken`."""
    _require_one_class_a_file(pool, labels)
    chosen: list[Photograph] = []
    matches = Seen.similar if pool.copies == "similar" else Seen.identical
    seen, files = Seen(min(pool.limit, len(order))), set[str]()
    unreadable, withheld, copies = [], len(pool.photographs) - len(order), 0
    folder.mkdir(parents=True)
    with (folder / PIXELS).open("wb") as stream, cropping(order, preprocessing) as results:
        for photograph, pending in zip(order, results, strict=True):
            if len(chosen) == pool.limit:
                break
            if photograph.digest in files:
                pending.cancel()
                copies += 1
                continue
            try:
                crop, hashed = pending.result()
            except UnreadableError as error:
                logger.warning("%s It is left out.", error)
                unreadable.append(photograph.name)
                continue
            files.add(photograph.digest)
            label = labels.get(photograph)
            for twin in (chosen[number] for number in seen.identical(hashed)):
                if labels.get(twin) != label:
                    raise _two_classes(pool, twin, photograph)
            if matches(taken, hashed):
                withheld += 1
            # Under another class a mere likeness is no copy: a small defect may be what counts.
            elif any(labels.get(chosen[n]) == label for n in matches(seen, hashed)):
                copies += 1
            else:
                stream.write(crop.tobytes())
                chosen.append(photograph)
                seen.add(hashed)
    if not chosen:
        raise PareflowError(
            f"No photograph is left for {folder.name}: of the {len(pool.photographs)} in "
            f"{pool.source}, {len(unreadable)} are unreadable and {withheld + copies} belong to "
            "the other set. Calibration and evaluation never share a photograph, so add more. If "
            "they are only alike, set `data.copies: identical`."
        )
    crops = Crops(
        folder=folder,
        source=pool.source,
        preprocessing=preprocessing,
        names=[photograph.name for photograph in chosen],
        labels=[labels[photograph] for photograph in chosen] if labels else None,
        available=len(pool.photographs),
        unreadable=unreadable,
        withheld=withheld,
        copies=copies,
        archive=pool.archive,
    )
    _log(crops)
    return crops, seen


def _require_one_class_a_file(pool: Pool, labels: Mapping[Photograph, int]) -> None:
    """Of all the files, drawn or not."""
    first: dict[str, Photograph] = {}
    for photograph, label in labels.items():
        if labels[other := first.setdefault(photograph.digest, photograph)] != label:
            with suppress(UnreadableError):  # as two empty files are
                photograph.decode()
                raise _two_classes(pool, other, photograph)


def _two_classes(pool: Pool, one: Photograph, other: Photograph) -> PareflowError:
    return PareflowError(
        f"{pool.source} has one photograph under two classes, as {one.name} and {other.name}. "
        "Remove the wrong one."
    )


def _log(crops: Crops) -> None:
    left_out = {
        "unreadable": len(crops.unreadable),
        "copies": crops.copies,
        "in the other set": crops.withheld,
    }
    reasons = "".join(f"; {why}: {count}" for why, count in left_out.items() if count)
    drawn = crops.folder.name, len(crops), crops.available, crops.source
    logger.info("%s: %d of %d photographs from %s%s", *drawn, reasons)
