"""From an ONNX file to a checked engine with its record."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pareflow.backends.tensorrt.build_graph import BuildGraph, Calib, build_graph
from pareflow.backends.tensorrt.config import MIB, BuildConfig, precision_named
from pareflow.backends.tensorrt.cuda.device import index_of
from pareflow.backends.tensorrt.inputs import signature_of
from pareflow.backends.tensorrt.record import EngineRecord, HashedFile, record_of
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.backends.tensorrt.trials import Trials
from pareflow.delivery import drafting
from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.graph.files import read_onnx
from pareflow.machine import usable_cores

logger = logging.getLogger(__name__)


def onnx2trt(
    onnx_path: str | os.PathLike[str],
    engine_path: str | os.PathLike[str],
    dtype: Any,
    calib: Calib | None = None,
    use_sparsity: bool = False,
    workspace_size: int | None = None,
    trtexec_path: str | os.PathLike[str] | None = None,
    *,
    batch_sizes: Sequence[int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: Any = 0,
    optimization_level: int | None = None,
) -> EngineRecord:
    """Build an engine for this host, check it, and write it with its record beside it.

    `dtype` is `fp32`, `fp16` or `int8`, or that type in NumPy, torch or TensorRT. `calib` is a
    `Calibration` or a cache file. `workspace_size` is in bytes. Each of `batch_sizes` gets kernels
    chosen for it. An `optimization_level` below TensorRT's 3 tries fewer, and builds sooner.
    """
    precision = precision_named(dtype)
    if workspace_size is not None and workspace_size < MIB:
        raise PareflowError(
            f"workspace_size is in bytes, and {workspace_size} is too few. 1 GiB is 2**30."
        )
    settings = BuildConfig().updated(
        batch_sizes=None if batch_sizes is None else _whole(batch_sizes),
        shapes={name: _whole(shape) for name, shape in (shapes or {}).items()},
        use_sparsity=bool(use_sparsity),
        workspace_mib=workspace_size and int(workspace_size // MIB),
        trtexec=None if trtexec_path is None else os.fspath(trtexec_path),
        device=index_of(device),
        optimization_level=None if optimization_level is None else int(optimization_level),
    )
    onnx, engine = Path(onnx_path), Path(engine_path)
    return build_engine(onnx, engine, precision, calib, settings, Toolchain.find(settings))


def build_engine(
    onnx: Path,
    engine: Path,
    precision: str,
    calib: Calib | None,
    settings: BuildConfig,
    toolchain: Toolchain,
    rebuild: str | None = None,
) -> EngineRecord:
    """An earlier engine is replaced only by one that has passed. `rebuild` is for the record."""
    if engine.is_dir() or engine.suffix.lower() == ".onnx" or engine.resolve() == onnx.resolve():
        raise PareflowError(f"{engine} is not a name for an engine. Use one such as model.engine.")
    model = read_onnx(onnx)
    signature = toolchain.fitted(signature_of(model.graph, settings.batch_sizes, settings.shapes))
    with drafting(engine.parent) as scratch:
        graph = build_graph(onnx, model, signature, precision, calib, scratch, usable_cores())
        toolchain.build(graph, draft := scratch / "draft.engine", signature, settings)
        record = EngineRecord(
            fingerprint=toolchain.fingerprint,
            precision=precision,
            signature=signature,
            onnx=HashedFile.of(onnx),
            cache=HashedFile.of(graph.cache) if graph.cache else None,
            use_sparsity=settings.use_sparsity,
            workspace_size=settings.workspace_size,
            rebuild=rebuild or _command(onnx, engine, graph, settings, toolchain),
            size_bytes=draft.stat().st_size,
            sha256=sha256_of(draft),
            trials=[],
        )
        if toolchain.gpu:
            record.save(draft)
            trials = Trials(record, graph, settings.device)
            passed = (
                trials.by_trtexec(draft, toolchain.trtexec)
                if toolchain.trtexec
                else trials.in_python(draft)
            )
            record = replace(record, trials=passed)
        record = replace(record, accuracy_unchecked=graph.unchecked)  # after the trial's own load
        record.save(draft)
        engine.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(engine)
        record_of(draft).replace(record_of(engine))
    _log(engine, record)
    return record


def _whole(sizes: Sequence[int]) -> list[int]:
    """They may be NumPy's, which JSON and TensorRT do not take."""
    return [int(size) for size in np.atleast_1d(sizes)]


def _command(
    onnx: Path, engine: Path, graph: BuildGraph, settings: BuildConfig, toolchain: Toolchain
) -> str:
    by_host = engine.parent.name == toolchain.fingerprint.folder
    options = [f"--dtype={graph.precision}", *([f"--cache={graph.cache}"] if graph.cache else [])]
    output = engine.parent.parent if by_host else engine
    return shlex.join(
        ["pareflow", "engine", str(onnx), *options, *settings.options(), "-o", str(output)]
    )


def _log(engine: Path, record: EngineRecord) -> None:
    if not record.trials:
        logger.warning(
            "%s shows that the graph builds, and no more: with no GPU here it was not checked, "
            "and InferenceTRT will not load it",
            engine,
        )
    for trial in record.trials:
        said = (
            f"{record.precision} at batch {trial.batch} is within {trial.error:.2%} of ONNX "
            "Runtime, on made-up pictures"
        )
        if trial.trtexec_ms is not None:
            said += f"; trtexec timed it at {trial.trtexec_ms:.3f} ms"
            said += f", and {trial.trtexec_with_transfers_ms:.3f} with transfers"
        logger.info("%s", said)
    record.warn_if_unchecked(engine)
