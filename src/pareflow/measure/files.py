"""Timing ONNX files from anywhere, on made-up inputs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.backends.runner import Device
from pareflow.errors import PareflowError, did_you_mean
from pareflow.measure.host import usable_cores
from pareflow.measure.latency import Candidate, Timings, batch_size, measure_latency


def time_onnx_files(
    files: Sequence[Path],
    *,
    batch_sizes: Sequence[int],
    shapes: Mapping[str, Sequence[int]],
    threads: int | None,
    device: Device,
    seconds: float,
) -> Timings:
    """The first file is the baseline. With no batch sizes, each model runs at its own, or 1."""
    # A file may be given twice, to see how large a difference noise alone makes.
    names = [f"{f} ({i + 1})" if f in files[:i] else str(f) for i, f in enumerate(files)]
    with ExitStack() as opened:
        runners = [
            opened.enter_context(
                OnnxRuntimeRunner(file, threads=threads or usable_cores(), device=device)
            )
            for file in files
        ]
        known = {name for runner in runners for name in runner.input_names}
        for name in shapes.keys() - known:
            raise PareflowError(f"The models have no input '{name}'.{did_you_mean(name, known)}")
        candidates = [
            Candidate(name, runner, runner.random_inputs(batch, shapes))
            for batch in list(dict.fromkeys(batch_sizes)) or [0]
            for name, runner in zip(names, runners, strict=True)
        ]
        sizes = {candidate.name: batch_size(candidate.inputs) for candidate in candidates}
        if not batch_sizes and len(set(sizes.values())) > 1:
            listed = ", ".join(f"{name}: {size}" for name, size in sizes.items())
            raise PareflowError(
                f"The models' batch sizes differ ({listed}). Choose one with --batch."
            )
        return measure_latency(candidates, names[0], seconds)
