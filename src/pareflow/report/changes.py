"""The photographs on which a model's answer is not the original's, with their thumbnails."""

import base64
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from pareflow.images.classes import short_name
from pareflow.images.crops import Crops
from pareflow.report.results import Results
from pareflow.report.rows import Row
from pareflow.tasks import TASKS

_SHOWN, _SHOWN_OF_OTHERS = 24, 8
_SIDE = 128
_OUTCOMES = {-1: "lost", 0: "", 1: "gained"}


class Change(NamedTuple):
    name: str
    thumbnail: str  # a data URL
    before: str
    after: str
    label: str | None
    outcome: str  # `lost`, `gained`, or neither


def changes_in(results: Results) -> dict[Row, list[Change]]:
    """The recommended model's first. A model that answers alike in two runtimes appears once."""
    distinct: dict[tuple[str, bytes], Row] = {}
    for row in (results.decision.row, *results.headline):
        distinct.setdefault((row.timing.label, row.predictions[:, 0].tobytes()), row)
    changed = (row for row in distinct.values() if not row.quality.agrees.all())
    return {row: _changes(row, results) for row in changed}


def _changes(row: Row, results: Results) -> list[Change]:
    crops, gains = results.evaluation, row.quality.gains
    most = _SHOWN if row is results.decision.row else _SHOWN_OF_OTHERS
    named = partial(TASKS[results.card.task].describe, names=crops.class_names)
    numbers = sorted(np.flatnonzero(~row.quality.agrees).tolist(), key=lambda n: gains[n] >= 0)
    return [
        Change(
            name=crops.names[number],
            thumbnail=_thumbnail(crops, number),
            before=named(results.original[number]),
            after=named(row.predictions[number]),
            label=short_name(crops.class_names, crops.labels[number]) if crops.labels else None,
            outcome=_OUTCOMES[gains[number]],
        )
        for number in numbers[:most]
    ]


def _thumbnail(crops: Crops, number: int) -> str:
    pixels = crops.pixels(number)
    scale = _SIDE / max(pixels.shape[:2])
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
