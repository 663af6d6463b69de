"""Engines in a folder named for the host, as `pareflow engine` and the pipeline store them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pareflow.backends.absences import Absence, note_absence
from pareflow.backends.tensorrt.config import Settings, precision_named
from pareflow.backends.tensorrt.convert import build_engine
from pareflow.backends.tensorrt.record import EngineRecord, engine_name, record_of
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.errors import PareflowError
from pareflow.graph.nodes import precision_of, read_onnx

logger = logging.getLogger(__name__)

_SUFFIXES = (".engine", ".plan", ".trt")
_NOT_CALIBRATED = "int8 needs this variant in quantize.variants."


def engines_into(
    output: Path, onnx: Path, dtypes: Sequence[str] | None, cache: Path | None, settings: Settings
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


def engines_of_variant(
    variant: str,
    folder: Path,
    onnx: Path,
    precisions: Sequence[str],
    cache: Path | None,
    settings: Settings,
    toolchain: Toolchain,
) -> None:
    """One that fails is noted for the report, and costs none of the others."""
    rebuild = "snakemake --cores 4 reports/"
    for precision in precisions:
        if precision == "int8" and cache is None:
            note_absence(Absence(variant, "tensorrt", "int8", "skipped", _NOT_CALIBRATED), folder)
            continue
        file = _place(folder, toolchain, precision)
        try:
            build_engine(onnx, file, precision, cache, settings, toolchain, rebuild)
        except PareflowError as error:
            note_absence(Absence(variant, "tensorrt", precision, "failed", str(error)), folder)


def _place(folder: Path, toolchain: Toolchain, precision: str) -> Path:
    return folder / toolchain.fingerprint.folder / engine_name(precision)


def _require_ours(file: Path) -> None:
    if file.exists() or record_of(file).exists():
        try:
            EngineRecord.load(file)
        except PareflowError:
            raise PareflowError(f"pareflow did not write {file}. Choose another place.") from None
