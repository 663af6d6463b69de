"""The graph to build from. A strongly typed network takes its precision from the ONNX file."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from pareflow.engines.check import distance
from pareflow.engines.inputs import made_up_inputs
from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.models.delivery import write_onnx
from pareflow.models.graphs import precision_of, rebuilt
from pareflow.models.sessions import open_session, run_session
from pareflow.quantize.cache import Cache
from pareflow.quantize.calibration import Calibration
from pareflow.quantize.candidates import Prepared, plainly_rounded
from pareflow.quantize.guard import guard
from pareflow.quantize.half import to_float16
from pareflow.quantize.histogram import Range
from pareflow.quantize.judge import Judge
from pareflow.quantize.photographs import Inputs
from pareflow.quantize.record import INT8_TENSORRT, RECORD, Quantization
from pareflow.quantize.source import Source
from pareflow.runtimes.tensorrt.signature import Signature

logger = logging.getLogger(__name__)

Feeds = Mapping[str, NDArray[Any]]
Calib = Calibration | str | os.PathLike[str]
_MAX_LOSS = 1  # points, as `pareflow quantize` has it
_MOST_ERROR = 0.1  # of the output. ResNets are 0.05 off, and MobileNetV3, which is ruined, 0.7
_PICTURES = 8


@dataclass(frozen=True)
class Typed:
    file: Path
    reference: Path  # what ONNX Runtime runs for the check
    cache: Path | None = None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    unchecked: bool = False  # rounded to int8 here, with no photograph to show what that loses


def typed_graph(
    file: Path,
    model: ModelProto,
    signature: Signature,
    precision: str,
    calib: Calib | None,
    scratch: Path,
    threads: int,
) -> Typed:
    """`model` is `file` as read. A graph that has to be made is written in `scratch`."""
    if (own := precision_of(model.graph)) == precision:
        _require_symmetric(model, file)
        return Typed(file, file)
    if own != "fp32":
        raise PareflowError(f"{file} is in {own}. Build it as {own}, or give the float32 model.")
    if precision == "int8" and calib is None:
        raise PareflowError(
            "int8 needs a calibration: give a cache file (--cache) or a Calibration. "
            "`pareflow quantize` makes the cache."
        )
    source, cache, cache_file = Source.load(file), None, None
    if isinstance(calib, Calibration):
        cache = calib.calibrate(file)
        cache_file = (
            calib.cache_file if Cache.read(calib.cache_file).ranges == cache.ranges else None
        )
    elif calib is not None:
        cache = Cache.read(cache_file := Path(calib))
        cache.require_match(source, cache_file)
    ranges, made = cache.ranges if cache else {}, scratch / f"model.{precision}.onnx"
    preprocessing = (cache.preprocessing if cache else None) or source.preprocessing
    names, batch = [each.name for each in signature.inputs], signature.profiles[0].low
    examples = [
        dict(zip(names, made_up_inputs(signature, batch, preprocessing, ranges, seed), strict=True))
        for seed in range(_PICTURES)
    ]
    if precision == "fp16":
        known = cache and cache.origin and cache.origin.peaks
        half, _ = to_float16(source.model, known or _peaks(source.model, examples, threads))
        return Typed(write_onnx(half, made), file, cache_file, ranges)

    if cache_file and (guarded := _guarded_graph_beside(cache_file, source)):
        logger.info("using %s, which was made from that cache", guarded)
        return Typed(guarded, guarded, cache_file, ranges)
    if isinstance(calib, Calibration) and len(calib.files) > 1:
        write_onnx(_guarded(source, ranges, *calib.divided(source), threads), made)
        return Typed(made, made, cache_file, ranges)
    write_onnx(_from_the_cache_alone(source, ranges, examples, threads), made)
    return Typed(made, made, cache_file, ranges, unchecked=True)


def _require_symmetric(model: ModelProto, file: Path) -> None:
    """TensorRT's own complaint does not say what to do."""
    unsigned = {t.name for t in model.graph.initializer if t.data_type == TensorProto.UINT8}
    quantizers = (node for node in model.graph.node if node.op_type == "QuantizeLinear")
    if any(unsigned.intersection(node.input[2:]) for node in quantizers):
        raise PareflowError(
            f"{file} is quantized to uint8, as for ONNX Runtime, and TensorRT takes only symmetric "
            f"int8. Give {INT8_TENSORRT}, or the float model and its calibration cache."
        )


def _peaks(model: ModelProto, examples: Sequence[Feeds], threads: int) -> dict[str, float]:
    names = [*examples[0], *(name for node in model.graph.node for name in node.output if name)]
    session = open_session(rebuilt(model, model.graph.node, outputs=names), threads)
    peaks = dict[str, float]()
    for feeds in examples:
        for name, values in zip(names, run_session(session, feeds), strict=True):
            if getattr(values, "dtype", None) == np.float32:
                peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
                peaks[name] = max(peaks.get(name, 0), peak)
    return peaks


def _guarded_graph_beside(cache: Path, source: Source) -> Path | None:
    """`pareflow quantize` left it there, and had photographs to make it with."""
    graph = cache.with_name(INT8_TENSORRT)
    if not (graph.exists() and cache.with_name(RECORD).exists()):
        return None
    record = Quantization.load(cache.parent)
    made_together = all(record.files.get(f.name) == sha256_of(f) for f in (cache, graph))
    return graph if made_together and record.model_sha256 == source.sha256 else None


def _guarded(
    source: Source, ranges: Mapping[str, Range], fitting: Inputs, aside: Inputs, threads: int
) -> ModelProto:
    prepared = Prepared(source.model, ranges, fitting, threads)
    guarded = guard(prepared, "tensorrt", Judge(source.model, aside, threads), _MAX_LOSS)
    logger.info("%d of %d layers are in int8", len(guarded.layers), len(prepared.layers))
    return guarded.candidates.graph(guarded.layers)


def _from_the_cache_alone(
    source: Source, ranges: Mapping[str, Range], examples: Sequence[Feeds], threads: int
) -> ModelProto:
    """Made-up pictures can tell that int8 ruins a model, but not which layers to keep in float."""
    graph = plainly_rounded(source.model, ranges)
    exact, rounded = (open_session(each, threads, simulated=True) for each in (source.model, graph))
    errors = [
        distance(*pair)
        for feeds in examples
        for pair in zip(run_session(exact, feeds), run_session(rounded, feeds), strict=True)
    ]
    if not (error := np.median(errors)) <= _MOST_ERROR:
        raise PareflowError(
            f"With every layer in int8, the output of {source.file} is {error:.0%} off. Finding "
            "the layers to keep in float takes photographs: run `pareflow quantize`, and carry its "
            f"whole folder, or its {INT8_TENSORRT}."
        )
    return graph
