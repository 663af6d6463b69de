"""From a float model and its calibration cache to a graph for each runtime."""

import logging
from collections.abc import Collection
from pathlib import Path

import onnx

from pareflow.backends import INT8_BACKENDS
from pareflow.errors import PareflowError, some_of
from pareflow.formats import sha256_of
from pareflow.graph.float16 import to_float16, unfit_for_float16
from pareflow.graph.macs import macs_by_node
from pareflow.graph.opsets import portable
from pareflow.images.dataset import Dataset
from pareflow.machine import allowed_threads
from pareflow.models.artifact import Artifact
from pareflow.quantize.cache import CACHE, Cache
from pareflow.quantize.calibration import calibrate, histograms
from pareflow.quantize.candidates import Prepared
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.guard import Guarded, guard
from pareflow.quantize.judge import Judge
from pareflow.quantize.layers import find_layers
from pareflow.quantize.record import GraphRecord, LayerRecord, Quantization
from pareflow.quantize.scheme import Fusion, Scheme, find_scheme

logger = logging.getLogger(__name__)

_FLOAT16_PHOTOGRAPHS = 32  # its errors are small and steady


def quantize(
    model: Artifact,
    data: Dataset,
    config: QuantizeConfig,
    out: Path,
    cache: Cache | None = None,
    slower: Collection[str] = (),
    steady: bool = False,
) -> list[Artifact]:
    """Writes each backend's graph and the record; without a `cache`, it calibrates first.

    The `slower` nodes stay in float, whatever they would lose. With `steady`, the guard goes by
    the estimate that counts no changed answers.
    """
    source, threads = FloatModel.load(model.file), allowed_threads()
    if not find_layers(source.model):
        raise PareflowError(
            f"{model.file} has nothing to quantize: no Conv, Gemm or MatMul with constant float32 "
            "weights, outside subgraphs."
        )
    if cache is None:
        cache = calibrate(source, data.fit, config, threads).write(out / CACHE)
    cache.require_match(source)
    cache.require_preprocessing(data.preprocessing)
    prepared = Prepared(source.model, cache.ranges, data.fit, threads)
    if cache.origin:
        peaks = cache.origin.peaks
    else:  # TensorRT's ranges are clipped, and do not say what they were made from
        found = histograms(source, prepared.images, len(prepared.images), threads)
        cache.require_fit(found, source)
        peaks = {name: histogram.extremes.magnitude for name, histogram in found.items()}
    judge = Judge(source.model, data.check, threads, steady)
    macs = macs_by_node(source.model, data[0])
    labels = {layer.name: layer.label for layer in find_layers(source.model)}
    schemes = {name: find_scheme(name) for name in config.backends or INT8_BACKENDS}

    def write(scheme: Scheme) -> GraphRecord:
        guarded = guard(prepared, scheme, judge, config, slower)
        graph = guarded.candidates.graph(guarded.layers)
        fusion = _fully_fused(scheme, graph, guarded.layers)
        onnx.save(scheme.finished(graph), out / scheme.file)
        record = _describe(guarded, fusion, macs, labels)
        _log(scheme.file, record, len(data.check))
        return record

    graphs = {name: write(scheme) for name, scheme in schemes.items()}
    fp16_loss, in_float32 = None, []
    for name in filter(None, (scheme.float16_file for scheme in schemes.values())):
        half = to_float16(source.model, in_float32 := unfit_for_float16(source.model, peaks))
        onnx.save(portable(half), out / name)
        fp16_loss = judge(half, simulated=False, most=_FLOAT16_PHOTOGRAPHS).loss

    record = Quantization(
        max_loss=config.max_loss,
        photographs=len(data.check),
        graphs=graphs,
        files={f.name: sha256_of(f) for f in sorted(out.iterdir()) if f.is_file()},
        model_sha256=source.sha256,
        fp16_loss=fp16_loss,
        fp16_in_float32=[labels.get(name, name) for name in in_float32],
    )
    if record.fp16_is_unfit:
        logger.warning("the float16 graph loses about %.1f points: do not ship it", fp16_loss)
    record.save(out)
    return [model.derived(name, "int8", out / scheme.file) for name, scheme in schemes.items()]


def _fully_fused(scheme: Scheme, graph: onnx.ModelProto, layers: list[str]) -> Fusion | None:
    fusion = scheme.fusion(graph, layers)
    if fusion and (unfused := [name for name in layers if name not in fusion.layers]):
        raise PareflowError(f"In {scheme.file}, {some_of(unfused)} would not be integer kernels.")
    return fusion


def _describe(
    guarded: Guarded, fusion: Fusion | None, macs: dict[str, int], labels: dict[str, str]
) -> GraphRecord:
    def why_in_float(name: str) -> str | None:
        if name in guarded.candidates.slower:
            return "faster so"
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
        balanced=guarded.equalized,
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
