"""The graph to build an engine from: what is in int8, and what may be in float16."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.external_data_helper import uses_external_data
from onnx.inliner import inline_local_functions

from pareflow.backends.tensorrt.inputs import made_up_inputs
from pareflow.backends.tensorrt.int8 import INT8_TENSORRT, SCHEME
from pareflow.backends.tensorrt.signature import Signature
from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.graph.difference import difference
from pareflow.graph.files import read_whole_onnx, write_onnx
from pareflow.graph.float16 import unfit_for_float16
from pareflow.graph.nodes import QDQ, has_float16, name_every_node, precision_of, rebuilt
from pareflow.graph.sessions import open_session, run_session
from pareflow.images.dataset import Dataset
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.metadata import card_in
from pareflow.quantize.cache import Cache
from pareflow.quantize.calibration import Calibration
from pareflow.quantize.candidates import Prepared, plainly_rounded
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.guard import guard
from pareflow.quantize.histogram import Range
from pareflow.quantize.judge import Judge
from pareflow.quantize.record import Quantization

logger = logging.getLogger(__name__)

Feeds = Mapping[str, NDArray[Any]]
Calib = Calibration | str | os.PathLike[str]
_MOST_ERROR = 0.1  # of the output. ResNets are 0.05 off, and MobileNetV3, which is ruined, 0.7
_PICTURES = 8


@dataclass(frozen=True)
class BuildGraph:
    file: Path  # which ONNX Runtime runs for the check
    precision: str
    # The nodes that must not become float16, as all others will. None leaves every type as it is.
    in_float32: Sequence[str] | None
    preprocessing: Preprocessing | None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    cache: Path | None = None
    unchecked: bool = False  # rounded to int8 here, with no photograph to show what that loses


def build_graph(
    file: Path,
    model: ModelProto,
    signature: Signature,
    precision: str,
    calib: Calib | None,
    scratch: Path,
    threads: int,
) -> BuildGraph:
    """`model` is `file` as read. A graph that has to be made is written in `scratch`."""
    own, card = precision_of(model.graph), card_in(model, file)
    preprocessing = card.preprocessing if card else None
    if own == "int8":
        _require_tensorrts_int8(model, file)
    if own not in (precision, "fp32"):
        raise PareflowError(f"{file} is in {own}. Build it as {own}, or give the float32 model.")
    if precision == "fp32" or has_float16(model.graph):
        return BuildGraph(file, precision, None, preprocessing)
    if (own, precision) == ("fp32", "int8") and calib is None:
        raise PareflowError(
            "int8 needs a calibration: give a cache file (--cache) or a Calibration. "
            "`pareflow quantize` makes the cache."
        )

    source = None if own == "int8" else FloatModel.load(file)
    cache = _calibrated(source, calib) if source and calib else None
    ranges, cache_file = (cache.ranges, cache.file) if cache else ({}, None)
    preprocessing = (cache.preprocessing if cache else None) or preprocessing
    names, batch = [each.name for each in signature.inputs], signature.profiles[0].low
    examples = [
        dict(zip(names, made_up_inputs(signature, batch, preprocessing, ranges, seed), strict=True))
        for seed in range(_PICTURES)
    ]
    unchecked = False
    if source is None:
        name_every_node((chosen := inline_local_functions(read_whole_onnx(file))).graph)
    elif precision == "fp16":
        chosen = source.model
    elif cache_file and (guarded := _guarded_graph_beside(cache_file, source)):
        logger.info("using %s, which was made from that cache", guarded)
        chosen = read_whole_onnx(guarded)
    elif isinstance(calib, Calibration) and len(calib.files) > 1:
        chosen = _guarded(source, ranges, calib.inputs(source), threads)
    else:
        chosen, unchecked = _from_the_cache_alone(source, ranges, examples, threads), True

    # An int8 graph rescales some tensors and adds others, so the cache's peaks are not enough.
    peaks = cache.origin.peaks if cache and cache.origin else {}
    if precision == "int8" or not peaks:
        peaks = _peaks(chosen, examples, threads, at_least=peaks)
    in_float32, made = unfit_for_float16(chosen, peaks), scratch / f"model.{precision}.onnx"
    write_onnx(chosen, made)
    return BuildGraph(made, precision, in_float32, preprocessing, ranges, cache_file, unchecked)


def _calibrated(source: FloatModel, calib: Calib) -> Cache:
    if isinstance(calib, Calibration):
        return calib.calibrate(source.file)
    (cache := Cache.read(Path(calib))).require_match(source)
    return cache


def _require_tensorrts_int8(model: ModelProto, file: Path) -> None:
    """TensorRT's own complaints do not say what to do."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type not in QDQ:
            if re.search("Integer|QLinear|Quantize|^QGemm", node.op_type) and node.domain != "trt":
                raise _quantized_for_another(file, f"the operator {node.op_type}")
            continue
        values, _, zero = (constants.get(name) for name in [*node.input, ""][:3])
        types = {tensor.data_type for tensor in (values, zero) if tensor}
        if TensorProto.UINT8 in types:
            raise _quantized_for_another(file, "uint8 values")
        if TensorProto.INT32 in types:
            raise _quantized_for_another(file, "int32 biases")
        if zero and not uses_external_data(zero) and numpy_helper.to_array(zero).any():
            raise _quantized_for_another(file, "zero points other than 0")


def _quantized_for_another(file: Path, trait: str) -> PareflowError:
    return PareflowError(
        f"{file} is quantized as for ONNX Runtime, with {trait}, and TensorRT takes only symmetric "
        f"int8 with float biases. Give {INT8_TENSORRT}, or the float model and its calibration "
        "cache."
    )


def _peaks(
    model: ModelProto, examples: Sequence[Feeds], threads: int, at_least: Mapping[str, float]
) -> dict[str, float]:
    names = [*examples[0], *(name for node in model.graph.node for name in node.output if name)]
    session = open_session(rebuilt(model, model.graph.node, outputs=names), threads, simulated=True)
    peaks = dict(at_least)
    for feeds in examples:
        for name, values in zip(names, run_session(session, feeds), strict=True):
            if getattr(values, "dtype", None) == np.float32:
                peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
                peaks[name] = max(peaks.get(name, 0), peak)
    return peaks


def _guarded_graph_beside(cache: Path, source: FloatModel) -> Path | None:
    """`pareflow quantize` left it there, and had photographs to make it with."""
    graph = cache.with_name(INT8_TENSORRT)
    if not (graph.exists() and cache.with_name(Quantization.FILE).exists()):
        return None
    record = Quantization.load(cache.parent)
    made_together = all(record.files.get(f.name) == sha256_of(f) for f in (cache, graph))
    return graph if made_together and record.model_sha256 == source.sha256 else None


def _guarded(
    source: FloatModel, ranges: Mapping[str, Range], data: Dataset, threads: int
) -> ModelProto:
    prepared = Prepared(source.model, ranges, data.fit, threads)
    guarded = guard(prepared, SCHEME, Judge(source.model, data.check, threads), QuantizeConfig())
    logger.info("%d of %d layers are in int8", len(guarded.layers), len(prepared.layers))
    return guarded.candidates.graph(guarded.layers)


def _from_the_cache_alone(
    source: FloatModel, ranges: Mapping[str, Range], examples: Sequence[Feeds], threads: int
) -> ModelProto:
    """Made-up pictures can tell that int8 ruins a model, but not which layers to keep in float."""
    graph = plainly_rounded(source.model, ranges, SCHEME)
    exact, rounded = (open_session(each, threads, simulated=True) for each in (source.model, graph))
    errors = [
        difference(*pair).rms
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
