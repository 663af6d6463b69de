"""`pareflow quantize`: calibration and quantization without a workspace."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pareflow.delivery import delivering
from pareflow.errors import PareflowError
from pareflow.graph.feed import Feed
from pareflow.images.preprocessing import Preprocessing, require_normalisation
from pareflow.images.sets import draw_from_folder
from pareflow.measure.host import usable_cores
from pareflow.models.card import INT8_ONNX
from pareflow.quantize.cache import CACHE, Cache, details_of
from pareflow.quantize.calibration import Ranging, calibrate
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.layers import find_layers
from pareflow.quantize.photographs import divide
from pareflow.quantize.quantizer import quantize
from pareflow.quantize.record import (
    FP16_TENSORRT,
    INT8_TENSORRT,
    RECORD,
    was_written_by_us,
)

_DETAILS = details_of(Path(CACHE)).name
_FILES = [INT8_ONNX, INT8_TENSORRT, FP16_TENSORRT, CACHE, _DETAILS, RECORD]


def quantize_into(
    folder: Path,
    model: Path,
    images: Path,
    *,
    max_images: int,
    preprocessing: Mapping[str, Any] | None,
    cache: Path | None,
    ranging: Ranging,
    target: Literal["portable", "vnni"],
    max_loss: float | None,
) -> None:
    source, threads = FloatModel.load(model), usable_cores()
    if not find_layers(source.model):
        raise PareflowError(
            f"{model} has nothing to quantize: no Conv, Gemm or MatMul with constant float32 "
            "weights, outside subgraphs."
        )
    given = Cache.read(cache) if cache else None
    if cache and given:
        given.require_match(source, cache)
    known = (given.preprocessing if given else None) or source.preprocessing
    source.warn_if_assumed(preprocessing)
    chosen = preprocessing_for(model, Feed.of(source.model), known, preprocessing)

    # A cache of the user's own that is already in place stays theirs.
    in_place = cache is not None and cache.resolve() == (folder / CACHE).resolve()
    theirs = [CACHE, _DETAILS] if in_place and not was_written_by_us(folder / CACHE) else []
    with delivering(folder, [n for n in _FILES if n not in theirs], was_written_by_us) as draft:
        photographs = draw_from_folder(images, draft / "calibration", chosen, max_images)
        if cache:
            for name, file in {CACHE: cache, _DETAILS: details_of(cache)}.items():
                if file.exists() and name not in theirs:
                    shutil.copyfile(file, draft / name)
        else:
            calibrate(source, divide(photographs)[0], ranging, threads).write(draft / CACHE)
        quantize(
            source,
            cache or draft / CACHE,
            photographs,
            draft,
            target=target,
            max_loss=max_loss,
            threads=threads,
        )


def preprocessing_for(
    model: Path, feed: Feed, known: Preprocessing | None, changes: Mapping[str, Any] | None
) -> Preprocessing:
    if known:
        return known.updated(changes or {})
    if changes != {}:  # a bare '{}' asks for ImageNet's usual values
        require_normalisation(changes or {}, model)
    size = {"crop": feed.size} if all(feed.size) else {}
    return Preprocessing().updated({**size, **(changes or {})})
