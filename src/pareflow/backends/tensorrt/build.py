"""Engines in a folder named for the host, as `pareflow engine` and the pipeline store them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pareflow.backends.tensorrt.config import BuildConfig, precision_named
from pareflow.backends.tensorrt.convert import Converter
from pareflow.backends.tensorrt.record import EngineRecord, record_of
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.errors import PareflowError
from pareflow.graph.nodes import precision_of
from pareflow.models.artifact import Artifact

logger = logging.getLogger(__name__)

_SUFFIXES = (".engine", ".plan", ".trt")
_REBUILD = "snakemake --cores 4 reports/"
_NOT_CALIBRATED = "int8 needs this variant in quantize.variants."


def engines_into(
    output: Path, onnx: Path, dtypes: Sequence[str] | None, cache: Path | None, config: BuildConfig
) -> None:
    """`output` is a folder, or the file for a single engine."""
    converter = Converter(onnx, cache, Toolchain.find(config))
    calibrated = cache or precision_of(converter.model.graph) == "int8"
    precisions = map(precision_named, dtypes or ["int8" if calibrated else "fp16"])
    files = {precision: converter.place(output, precision) for precision in precisions}
    if not output.is_dir() and (output.suffix in _SUFFIXES or output.exists()):
        if len(files) > 1:
            raise PareflowError(f"{output} can hold one engine. Give a folder for several.")
        files = dict.fromkeys(files, output)
    for file in files.values():
        _require_ours(file)
    for precision, file in files.items():
        converter.build(file, precision)
        logger.info("wrote %s", file)


def build_engines(
    model: Artifact, cache: Path | None, toolchain: Toolchain, out: Path
) -> list[Artifact]:
    """One that fails costs none of the others. `cache` stands for the photographs."""
    converter, config = Converter(model.file, cache, toolchain, _REBUILD), toolchain.config

    def built(precision: str) -> Artifact:
        if precision == "int8" and cache is None:
            return model.absent("tensorrt", precision, _NOT_CALIBRATED, "skipped")
        try:
            converter.build(file := converter.place(out, precision), precision)
        except PareflowError as error:
            return model.absent("tensorrt", precision, error, "failed")
        engine = model.derived("tensorrt", precision, file, record_of(file).name)
        return replace(engine, batch=config.batch_sizes[0] if config.batch_sizes else None)

    return list(map(built, config.precisions))


def _require_ours(file: Path) -> None:
    if file.exists() or record_of(file).exists():
        try:
            EngineRecord.load(file)
        except PareflowError:
            raise PareflowError(f"pareflow did not write {file}. Choose another place.") from None
