"""From a float model and its calibration cache to a graph for each runtime."""

import logging
from pathlib import Path
from typing import Literal

import onnx
from onnx.shape_inference import infer_shapes

from pareflow.errors import PareflowError, some_of
from pareflow.formats import sha256_of
from pareflow.graph.float16 import to_float16, unfit_for_float16
from pareflow.graph.macs import macs_by_node
from pareflow.graph.opsets import portable
from pareflow.images.crops import Crops
from pareflow.models.card import INT8_ONNX
from pareflow.quantize.cache import Cache
from pareflow.quantize.calibration import histograms
from pareflow.quantize.candidates import Fusion, Prepared, fusion_of
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.guard import Guarded, guard
from pareflow.quantize.judge import Judge
from pareflow.quantize.layers import find_layers
from pareflow.quantize.photographs import divide
from pareflow.quantize.record import (
    FP16_TENSORRT,
    INT8_TENSORRT,
    GraphRecord,
    LayerRecord,
    Quantization,
)

logger = logging.getLogger(__name__)


def quantize(
    source: FloatModel,
    cache_file: Path,
    photographs: Crops,
    folder: Path,
    *,
    target: Literal["portable", "vnni"] = "portable",
    max_loss: float | None = 1,
    threads: int,
) -> Quantization:
    """Writes the three graphs and the record. A `max_loss` of None turns the guard off."""
    cache = Cache.read(cache_file)
    cache.require_match(source, cache_file)
    fitting, aside = divide(photographs)
    cache.require_preprocessing(photographs.preprocessing, cache_file)
    prepared = Prepared(source.model, cache.ranges, fitting, threads)
    if cache.origin:
        peaks = cache.origin.peaks
    else:  # TensorRT's ranges are clipped, and do not say what they were made from
        found = histograms(source, prepared.images, threads)
        cache.require_fit(found, source, cache_file)
        peaks = {name: histogram.extremes.magnitude for name, histogram in found.items()}
    judge = Judge(source.model, aside, threads)
    macs = macs_by_node(source.model, next(iter(fitting)))
    labels = {layer.name: layer.label for layer in find_layers(source.model)}

    def write(guarded: Guarded, name: str) -> GraphRecord:
        graph = guarded.candidates.graph(guarded.layers)
        fusion = None if name == INT8_TENSORRT else _fully_fused(graph, guarded.layers)
        onnx.save(graph if fusion else portable(infer_shapes(graph)), folder / name)
        record = _describe(guarded, fusion, macs, labels)
        _log(name, record, len(aside))
        return record

    for_onnx_runtime = write(guard(prepared, target, judge, max_loss), INT8_ONNX)
    for_tensorrt = write(guard(prepared, "tensorrt", judge, max_loss), INT8_TENSORRT)

    in_float32 = unfit_for_float16(source.model, peaks)
    half = to_float16(source.model, in_float32)
    onnx.save(portable(half), folder / FP16_TENSORRT)

    record = Quantization(
        max_loss=max_loss,
        photographs=len(aside),
        onnxruntime=for_onnx_runtime,
        tensorrt=for_tensorrt,
        fp16_loss=Judge(source.model, aside.at_most(32), threads)(half, simulated=False).loss,
        fp16_in_float32=[labels.get(name, name) for name in in_float32],
        files={f.name: sha256_of(f) for f in sorted(folder.iterdir()) if f.is_file()},
        model_sha256=source.sha256,
    )
    if record.fp16_is_unfit:
        logger.warning(
            "%s loses about %.1f points: do not ship it", FP16_TENSORRT, record.fp16_loss
        )
    record.save(folder)
    return record


def _fully_fused(graph: onnx.ModelProto, layers: list[str]) -> Fusion:
    fusion = fusion_of(graph, layers)
    if unfused := [name for name in layers if name not in fusion.layers]:
        raise PareflowError(f"ONNX Runtime does not fuse {some_of(unfused)} into integer kernels.")
    return fusion


def _describe(
    guarded: Guarded, fusion: Fusion | None, macs: dict[str, int], labels: dict[str, str]
) -> GraphRecord:
    def why_in_float(name: str) -> str | None:
        if name in guarded.candidates.layers:
            return None if name in guarded.layers else "sensitive"
        has_range = name in guarded.candidates.corrected or name not in labels
        return "no integer kernel" if has_range else "not in the cache"

    errors = {name: corrected.error for name, corrected in guarded.candidates.corrected.items()}
    return GraphRecord(
        target=guarded.candidates.target,
        loss=guarded.verdict.loss,
        unguarded_loss=guarded.unguarded.loss,
        agreement=guarded.verdict.agreement,
        balanced=guarded.balanced,
        integer_kernels=fusion.kernels if fusion else None,
        conversions=fusion.conversions if fusion else None,
        layers=[
            LayerRecord(
                labels.get(name, name),
                count,
                why_in_float(name),
                errors.get(name),
                guarded.sensitivities.get(name),
            )
            for name, count in macs.items()
        ],
    )


def _log(name: str, record: GraphRecord, photographs: int) -> None:
    if not record.int8_share:
        logger.warning("%s is all in float: no layer could be quantized within max_loss", name)
        return
    logger.info(
        "%s: %.1f%% of the MACs in int8, %s; loses about %.2f points%s, by %d photographs",
        name,
        100 * record.int8_share,
        f"{some_of(record.in_float, 5)} in float" if record.in_float else "in every layer",
        record.loss,
        "" if record.agreement is None else f", and agrees on {record.agreement:.1f}%",
        photographs,
    )
