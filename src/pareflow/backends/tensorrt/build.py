"""Engines in a folder named for the host, as `pareflow engine` and the pipeline store them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pareflow.backends.tensorrt.config import BuildConfig, precision_named
from pareflow.backends.tensorrt.convert import build_engine
from pareflow.backends.tensorrt.record import EngineRecord, engine_name, record_of
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.errors import PareflowError
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import precision_of
from pareflow.models.artifact import Artifact

logger = logging.getLogger(__name__)

_SUFFIXES = (".engine", ".plan", ".trt")
_REBUILD = "snakemake --cores 4 reports/"
_NOT_CALIBRATED = "int8 needs this variant in quantize.variants."


def engines_into(
    output: Path,
    onnx: Path,
    dtypes: Sequence[str] | None,
    cache: Path | None,
    settings: BuildConfig,
) -> None:
    """`output` is a folder, or the file for a single engine."""
    calibrated = cache or precision_of(read_onnx(onnx).graph) == "int8"
    precisions = list(map(precision_named, dtypes or ["int8" if calibrated else "fp16"]))
    toolchain = Toolchain.find(settings)
    files = {precision: _place(output, toolchain, precision) for precision in precisions}
    if not output.is_dir() and (output.suffix in _SUFFIXES or output.exists()):
        if len(files) > 1:
            raise PareflowError(f"{output} can hold one engine. Give a folder for several.")
        files = dict.fromkeys(files, output)
    for file in files.values():
        _require_ours(file)
    for precision, file in files.items():
        build_engine(onnx, file, precision, cache, settings, toolchain)
        logger.info("wrote %s", file)


def build_engines(
    model: Artifact,
    data: None,
    config: BuildConfig,
    out: Path,
    cache: Path | None,
    toolchain: Toolchain,
) -> list[Artifact]:
    """One that fails costs none of the others. `cache` stands for the photographs."""

    def built(precision: str) -> Artifact:
        if precision == "int8" and cache is None:
            return model.absent("tensorrt", precision, _NOT_CALIBRATED, "skipped")
        file = _place(out, toolchain, precision)
        try:
            build_engine(model.file, file, precision, cache, config, toolchain, _REBUILD)
        except PareflowError as error:
            return model.absent("tensorrt", precision, error, "failed")
        engine = model.derived("tensorrt", precision, file, record_of(file).name)
        return replace(engine, batch=config.batch_sizes[0] if config.batch_sizes else None)

    return list(map(built, config.precisions))


def _place(folder: Path, toolchain: Toolchain, precision: str) -> Path:
    return folder / toolchain.fingerprint.folder / engine_name(precision)


def _require_ours(file: Path) -> None:
    if file.exists() or record_of(file).exists():
        try:
            EngineRecord.load(file)
        except PareflowError:
            raise PareflowError(f"pareflow did not write {file}. Choose another place.") from None
