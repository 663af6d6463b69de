"""Timing ONNX files from anywhere, on made-up inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

from pareflow.arrays import Arrays
from pareflow.backends.registry import find_backend
from pareflow.errors import PareflowError, did_you_mean
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import precision_of
from pareflow.graph.sessions import load_session, session_options
from pareflow.images.synthetic import made_up
from pareflow.measure.config import LatencyConfig
from pareflow.measure.latency import batch_size, time_artifacts
from pareflow.measure.timings import Timings
from pareflow.models.artifact import Artifact, onnx_artifact
from pareflow.sections import Device

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def time_onnx_files(
    files: Sequence[Path],
    *,
    runtimes: Sequence[str] = ("onnxruntime",),
    batch_sizes: Sequence[int] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    device: Device = "auto",
    seconds: float,
) -> Timings:
    """The first file is the baseline. With no batch sizes, each model runs at its own, or 1."""
    # A file may be given twice, to see how large a difference noise alone makes.
    names = [f"{f} ({i + 1})" if f in files[:i] else str(f) for i, f in enumerate(files)]
    declared, shapes = {file: declared_inputs(file) for file in files}, shapes or {}
    known = {each.name for inputs in declared.values() for each in inputs}
    for name in shapes.keys() - known:
        raise PareflowError(f"The models have no input '{name}'.{did_you_mean(name, known)}")

    def inputs(file: Path, batch: int) -> Arrays:
        return made_up_for(file, declared[file], batch, shapes)

    if not batch_sizes and len({*(sizes := [batch_size(inputs(f, 0)) for f in files])}) > 1:
        listed = ", ".join(f"{name}: {size}" for name, size in zip(names, sizes, strict=True))
        raise PareflowError(f"The models' batch sizes differ ({listed}). Choose one with --batch.")
    models = [
        built
        for runtime in dict.fromkeys(runtimes)
        for name, file in zip(names, files, strict=True)
        for built in _in_runtime(runtime, name, file, device)
    ]
    if device == "auto" and any(model.precision == "int8" for model in models):
        device = "cpu"  # int8 runs only there, and times on two devices give no speed-up
    batches = list(dict.fromkeys(batch_sizes)) or [0]
    config = LatencyConfig.model_construct(batch_sizes=batches, threads=threads, seconds=seconds)
    return time_artifacts(models, names[0], config, device, lambda model, n: inputs(model.file, n))


def declared_inputs(file: Path) -> list[onnxruntime.NodeArg]:
    """By ONNX Runtime, which also reads its own `.ort` files."""
    return list(load_session(file, session_options(1, optimised=False), file).get_inputs())


def made_up_for(
    file: Path,
    inputs: Sequence[onnxruntime.NodeArg],
    batch: int,
    shapes: Mapping[str, Sequence[int]],
) -> Arrays:
    """A batch of 0 is the model's own, or 1. `shapes` settles the other free dimensions."""
    arrays = []
    for seed, declared in enumerate(inputs):
        shape = list(shapes.get(declared.name, declared.shape))
        if shape and (batch or not isinstance(shape[0], int)):
            shape[0] = batch or 1
        if not all(isinstance(size, int) for size in shape):
            raise PareflowError(
                f"Input '{declared.name}' of {file} has the free shape {declared.shape}. Give one, "
                f"such as --shape {declared.name}=1x3x224x224."
            )
        kind = declared.type.removeprefix("tensor(").removesuffix(")")
        if (dtype := np.sctypeDict.get(_NUMPY_NAMES.get(kind, kind))) is None:
            raise PareflowError(f"Cannot make up an input of type {declared.type}.")
        arrays.append(made_up(shape, dtype, seed=seed, batched=len(shape) > 1))
    return arrays


def _in_runtime(runtime: str, name: str, file: Path, device: Device) -> list[Artifact]:
    precision = "unknown" if file.suffix == ".ort" else precision_of(read_onnx(file).graph)
    backend = find_backend(runtime)
    if not backend.takes(onnx_artifact(file)):
        raise PareflowError(f"{runtime} does not run ONNX files as they are.")
    model = Artifact(name, runtime, precision, file)
    return [replace(model, precision=each) for each in backend.precisions(model, device)]
