"""From an ONNX file to a checked engine with its record."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from pareflow.backends.tensorrt.build_graph import BuildGraph, Calib, build_graph
from pareflow.backends.tensorrt.check import check_engine
from pareflow.backends.tensorrt.config import MIB, BuildConfig, precision_named
from pareflow.backends.tensorrt.cuda.device import index_of
from pareflow.backends.tensorrt.inputs import signature_of
from pareflow.backends.tensorrt.record import EngineRecord, HashedFile, engine_name, record_of
from pareflow.backends.tensorrt.toolchain import Toolchain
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
    config = BuildConfig().updated(
        batch_sizes=None if batch_sizes is None else _whole(batch_sizes),
        shapes={name: _whole(shape) for name, shape in (shapes or {}).items()},
        use_sparsity=bool(use_sparsity),
        workspace_mib=workspace_size and int(workspace_size // MIB),
        trtexec=None if trtexec_path is None else os.fspath(trtexec_path),
        device=index_of(device),
        optimization_level=None if optimization_level is None else int(optimization_level),
    )
    converter = Converter(Path(onnx_path), calib, Toolchain.find(config))
    return converter.build(Path(engine_path), precision)


@dataclass(frozen=True)
class Converter:
    """Builds one model's engines. Their records give `rebuild`, or else the verb's command."""

    onnx: Path
    calib: Calib | None
    toolchain: Toolchain
    rebuild: str | None = None

    @cached_property
    def model(self) -> ModelProto:
        return read_onnx(self.onnx)

    def place(self, folder: Path, precision: str) -> Path:
        return folder / self.toolchain.fingerprint.folder / engine_name(precision)

    def build(self, engine: Path, precision: str) -> EngineRecord:
        """An earlier engine is replaced only by one that has passed."""
        onnx, toolchain, config = self.onnx, self.toolchain, self.toolchain.config
        _require_a_name(engine, onnx)
        signature = signature_of(self.model.graph, config.batch_sizes, config.shapes)
        with drafting(engine.parent) as scratch:
            graph = build_graph(
                onnx, self.model, signature, precision, self.calib, scratch, usable_cores()
            )
            spec = toolchain.specify(graph, signature, scratch / "draft.onnx")
            toolchain.build(spec, draft := scratch / "draft.engine")
            record = EngineRecord(
                fingerprint=toolchain.fingerprint,
                precision=precision,
                signature=spec.signature,
                onnx=HashedFile.of(onnx),
                cache=HashedFile.of(graph.cache) if graph.cache else None,
                use_sparsity=config.use_sparsity,
                workspace_size=config.workspace_size,
                rebuild=self.rebuild or self._command(engine, graph),
                size_bytes=draft.stat().st_size,
                sha256=sha256_of(draft),
                trials=[],
            )
            record.save(draft)  # for the check to load, which is not to warn of the accuracy
            trials = list(check_engine(draft, graph, spec, toolchain.tool)) if toolchain.gpu else []
            record = replace(record, trials=trials, accuracy_unchecked=graph.unchecked)
            record.save(draft)
            engine.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(engine)
            record_of(draft).replace(record_of(engine))
        _log(engine, record)
        return record

    def _command(self, engine: Path, graph: BuildGraph) -> str:
        by_host = engine.parent.name == self.toolchain.fingerprint.folder
        options = [f"--dtype={graph.precision}"]
        options += [f"--cache={graph.cache}"] if graph.cache else []
        options += self.toolchain.config.options()
        options += ["-o", str(engine.parent.parent if by_host else engine)]
        return shlex.join(["pareflow", "engine", str(self.onnx), *options])


def _require_a_name(engine: Path, onnx: Path) -> None:
    if engine.is_dir() or engine.suffix.lower() == ".onnx" or engine.resolve() == onnx.resolve():
        raise PareflowError(f"{engine} is not a name for an engine. Use one such as model.engine.")


def _whole(sizes: Sequence[int]) -> list[int]:
    """They may be NumPy's, which JSON and TensorRT do not take."""
    return [int(size) for size in np.atleast_1d(sizes)]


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
