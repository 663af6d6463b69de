"""The photographs on which a model's answer is not the original's, with their thumbnails."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pareflow.images.classes import short_name
from pareflow.images.crops import Crops
from pareflow.measure.quality import NO_ANSWER
from pareflow.report.results import Results
from pareflow.report.rows import Row

_SHOWN, _SHOWN_OF_OTHERS = 24, 8
_SIDE = 128


class Change(NamedTuple):
    name: str
    thumbnail: str  # a data URL
    before: str
    after: str
    label: str | None
    outcome: str  # `lost`, `gained`, or neither


@dataclass(frozen=True)
class Changes:
    row: Row
    shown: list[Change]


def changes_in(results: Results) -> list[Changes]:
    """The recommended model's first. A model that answers alike in two runtimes appears once."""
    chosen, distinct = results.decision.row, dict[tuple[str, bytes], Row]()
    for row in (chosen, *results.headline):
        distinct.setdefault((row.timing.label, row.ranking[:, 0].tobytes()), row)
    return [
        Changes(
            row, _changes(row, results.evaluation, _SHOWN if row is chosen else _SHOWN_OF_OTHERS)
        )
        for row in distinct.values()
        if not row.agrees.all()
    ]


def _changes(row: Row, crops: Crops, most: int) -> list[Change]:
    def named(index: int) -> str:
        return "no answer" if index == NO_ANSWER else short_name(crops.class_names, index)

    def outcome(number: int) -> str:
        label = crops.labels[number] if crops.labels else None
        before, after = row.original[number, 0], row.ranking[number, 0]
        return "lost" if label == before else "gained" if label == after else ""

    numbers = sorted(np.flatnonzero(~row.agrees).tolist(), key=lambda n: outcome(n) != "lost")
    return [
        Change(
            name=crops.names[number],
            thumbnail=_thumbnail(crops, number),
            before=named(row.original[number, 0]),
            after=named(row.ranking[number, 0]),
            label=named(crops.labels[number]) if crops.labels else None,
            outcome=outcome(number),
        )
        for number in numbers[:most]
    ]


def _thumbnail(crops: Crops, number: int) -> str:
    pixels = crops.pixels(number)
    scale = _SIDE / max(pixels.shape[:2])
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
