"""Finding the range of every tensor of a float model, from photographs."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pareflow.arrays import Array
from pareflow.errors import PareflowError, some_of
from pareflow.graph.feed import Feed
from pareflow.graph.observing import observe
from pareflow.images.dataset import Dataset, Mapped
from pareflow.images.loading import read_photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import preprocess
from pareflow.machine import usable_cores
from pareflow.progress import progress
from pareflow.quantize.cache import Cache, Provenance
from pareflow.quantize.config import CalibrationConfig, Method
from pareflow.quantize.dataflow import REARRANGING
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.histogram import Histogram, Sample

logger = logging.getLogger(__name__)

_VALUES = 2**23  # of each tensor, to count over all of the photographs

_DEFAULTS = CalibrationConfig()


def histograms(
    source: FloatModel, images: Iterable[Array], count: int, threads: int
) -> dict[str, Histogram]:
    """Of every float32 tensor, on `count` images."""
    model, most = source.model, min(max(_VALUES // count, 2**12), 2**16)
    # A tensor that is another rearranged has the same histogram, and transformers have many.
    twins = {(name := Feed.of(model).name): name}
    for node in model.graph.node:
        source_name = twins.get(node.input[0]) if node.op_type in REARRANGING else None
        twins |= {name: source_name or name for name in node.output if name}
    names = list(dict.fromkeys(twins.values()))
    results = {twins.get(output.name) for output in model.graph.output}

    def sample(tensors: list[Any], random: np.random.Generator) -> dict[str, Sample]:
        floats = {
            name: values
            for name, values in zip(names, tensors, strict=True)
            if getattr(values, "dtype", None) == np.float32
        }
        if any(np.isnan(values).any() for name, values in floats.items() if name in results):
            raise PareflowError(f"{source.file} gives NaN. Check its preprocessing.")
        return {name: Sample.of(values, most, random) for name, values in floats.items()}

    found = defaultdict[str, Histogram](Histogram)
    for samples in observe(model, names, images, threads, sample):
        for name, each in samples.items():
            found[name].add(each)
    return {name: found[twin] for name, twin in twins.items() if twin in found}


def calibrate(
    source: FloatModel, images: Dataset, config: CalibrationConfig, threads: int
) -> Cache:
    digest = hashlib.sha256()

    def hashed() -> Iterator[Array]:
        for image in progress(images, "calibrating"):
            digest.update(image.tobytes())
            yield image

    found = histograms(source, hashed(), len(images), threads)
    if broken := [repr(name) for name in found if {"\n", "\r"} & set(name)]:
        raise PareflowError(f"A cache cannot hold the name {some_of(broken)}. Rename that tensor.")
    ranges = {name: h.range(config.method, config.percentile) for name, h in found.items()}
    return Cache(
        ranges=ranges,
        tensorrt_version=str(config.tensorrt_version),
        # The header that trtexec asks for, whichever way the ranges were chosen.
        algorithm="EntropyCalibration2",
        origin=Provenance(
            source.sha256,
            source.lineages,
            *_described(config),
            preprocessing=images.preprocessing,
            photographs=len(images),
            inputs_sha256=digest.hexdigest(),
            peaks={name: histogram.extremes.magnitude for name, histogram in found.items()},
            ranges=ranges,
        ),
    )


def _described(config: CalibrationConfig) -> tuple[str, float | None]:
    return config.method, config.percentile if config.method == "percentile" else None


class Calibration:
    """Photographs to calibrate on, and the file that keeps the result.

    `preprocessor` is a function from one of the files to an array of `shape`, or a
    `Preprocessing`, or None for the one in a model that pareflow exported. `shape` is one
    photograph's, as the model takes it, with or without a batch size in front.
    """

    def __init__(
        self,
        calibration_files: Iterable[Any],
        preprocessor: Callable[[Any], ArrayLike] | Preprocessing | None,
        shape: Sequence[int],
        cache_file: str | os.PathLike[str],
        *,
        method: Method = _DEFAULTS.method,
        percentile: float = _DEFAULTS.percentile,
        tensorrt_version: int | None = None,
    ) -> None:
        if isinstance(calibration_files, str | os.PathLike):
            raise PareflowError("calibration_files is a list of files, not one path.")
        if len(shape) not in (3, 4):
            raise PareflowError(f"The shape {list(shape)} is not of the form [3, 224, 224].")
        self.files, self.preprocessor = list(calibration_files), preprocessor
        self.shape, self.cache_file = tuple(shape[-3:]), Path(cache_file)
        self._config = _DEFAULTS.updated(
            method=method,
            percentile=float(percentile),
            tensorrt_version=int(tensorrt_version or _DEFAULTS.tensorrt_version),
        )
        self._version_given = tensorrt_version is not None

    def calibrate(self, onnx_path: str | os.PathLike[str]) -> Cache:
        """Write `cache_file` for this model, unless it is up to date.

        One that TensorRT wrote cannot show which weights it is of. It is never replaced, and it is
        used only if there are no files.
        """
        source = FloatModel.load(Path(onnx_path))
        found = Cache.read(self.cache_file) if self.cache_file.exists() else None
        if found:
            found.require_match(source)
            if not self.files or (found.origin and self._made(found.origin, source)):
                return self._with_version(found)
        if not self.files:
            raise PareflowError(f"There is no {self.cache_file}, and no file to calibrate on.")
        cache = calibrate(source, self.inputs(source), self._config, usable_cores())
        if found and not found.origin:
            logger.warning(
                "%s may be of other weights, so it is left alone, and the files give the ranges",
                self.cache_file,
            )
            return cache
        self.cache_file.parent.mkdir(parents=True, exist_ok=True)
        return cache.write(self.cache_file)

    def _with_version(self, cache: Cache) -> Cache:
        version = str(self._config.tensorrt_version)
        if self._version_given and version != cache.tensorrt_version:
            return replace(cache, tensorrt_version=version).write(self.cache_file)
        return cache

    def _made(self, origin: Provenance, source: FloatModel) -> bool:
        digest = hashlib.sha256()
        for image in self.inputs(source):
            digest.update(image.tobytes())
        same_method = (origin.method, origin.percentile) == _described(self._config)
        return same_method and origin.inputs_sha256 == digest.hexdigest()

    def inputs(self, source: FloatModel) -> Dataset:
        chosen = self.preprocessor or source.preprocessing
        if chosen is None:
            raise PareflowError(f"pareflow did not export {source.file}, so give a preprocessor.")

        def read(file: Any) -> Array:
            if isinstance(chosen, Preprocessing):
                image = preprocess(read_photograph(Path(file)), chosen)
                fits = self.shape in (image.shape, np.moveaxis(image, 0, -1).shape)
            else:
                image = np.asarray(chosen(file))
                fits = image.shape in (self.shape, (1, *self.shape))
            if not fits:
                raise PareflowError(
                    f"The preprocessor gives {list(image.shape)} for {file}, and the shape is "
                    f"{list(self.shape)}."
                )
            if not np.isfinite(image).all():
                raise PareflowError(f"The preprocessor gives NaN or infinity for {file}.")
            return image.reshape(image.shape[-3:])

        known = chosen if isinstance(chosen, Preprocessing) else None
        return Mapped(read, self.files, known)
