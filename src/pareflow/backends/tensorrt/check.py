"""An engine counts only once it has given what ONNX Runtime gives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareflow.arrays import Arrays
from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.flavour import Flavour
from pareflow.backends.tensorrt.inference import InferenceTRT
from pareflow.backends.tensorrt.inputs import made_up_inputs
from pareflow.backends.tensorrt.record import ProfileCheck
from pareflow.backends.tensorrt.signature import Signature
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.backends.tensorrt.trtexec import Trtexec
from pareflow.errors import PareflowError
from pareflow.graph.difference import difference
from pareflow.graph.sessions import open_session, run_session
from pareflow.machine import usable_cores

# Errors are by root mean square, as a share of the output. Rounding to float16, or to TF32 as
# fp32 may, moves a MobileNet's scores by up to 1.6%, and its probabilities by up to 4%.
_ROUNDING, _ROUNDING_OF_PROBABILITIES = 0.03, 0.08
_NUDGE = 1e-3  # about one step of float16 and TF32
_MOST = 0.5


def check_engine(
    engine: Path, graph: BuildGraph, spec: BuildSpec, tool: Flavour | Trtexec
) -> Iterator[ProfileCheck]:
    """Runs each profile on made-up pictures, with the tool that built it. Raises if it is wrong."""
    signature = spec.signature
    reference = Reference(graph.file, signature, graph.precision, usable_cores())

    def pictures(batch: int, seed: int = 0) -> Arrays:
        return made_up_inputs(signature, batch, graph.preprocessing, graph.ranges, seed)

    if isinstance(tool, Trtexec):
        for profile, (_, batch) in enumerate(signature.profiles):
            named, compute, whole = tool.benchmark(spec, engine, profile, inputs := pictures(batch))
            outputs = [named.get(name, np.empty(0)) for name in signature.outputs]
            passed = reference.judge(batch, inputs, outputs)
            yield replace(passed, trtexec_ms=compute, trtexec_with_transfers_ms=whole)
        return
    with InferenceTRT(engine, spec.config.device) as runner:
        for _, batch in signature.profiles:
            # So that what is judged is a graph's replay, on inputs that it has not seen.
            for seed in (1, 2):
                runner.run(pictures(batch, seed))
            yield reference.judge(batch, inputs := pictures(batch), runner.run(inputs))


class Reference:
    def __init__(self, graph: Path, signature: Signature, precision: str, threads: int) -> None:
        self._session = open_session(graph, threads, simulated=True)
        self._graph, self._signature, self._precision = graph, signature, precision

    def judge(self, batch: int, inputs: Arrays, outputs: Arrays) -> ProfileCheck:
        """Each output is allowed float16's rounding, and its own sensitivity to rounding.

        In int8, the least difference moves some values to the next step, and that spreads. How far
        is seen by nudging the inputs.
        """
        expected, nudged = self._run(inputs), self._run(list(map(_nudged, inputs)))
        trials = []
        names = self._signature.outputs
        for name, wanted, near, got in zip(names, expected, nudged, outputs, strict=True):
            bounded = ((wanted >= 0) & (wanted <= 1)).all()
            rounding = _ROUNDING_OF_PROBABILITIES if bounded else _ROUNDING
            allowed = float(np.fmin(rounding + 3 * difference(wanted, near).rms, _MOST))
            if got.size == wanted.size:  # trtexec gives a flat list of numbers
                got = got.reshape(wanted.shape).astype(wanted.dtype)
            if (error := difference(wanted, got).rms) > allowed:
                raise PareflowError(
                    f"At batch {batch}, the {self._precision} engine's '{name}' differs from ONNX "
                    f"Runtime's by {error:.1%}, where {allowed:.1%} is allowed. It was not kept. "
                    "Try another precision, or another version of TensorRT."
                )
            trials.append(ProfileCheck(batch, error, allowed))
        return max(trials, key=lambda trial: trial.error / trial.allowed)

    def _run(self, inputs: Arrays) -> Sequence[NDArray[Any]]:
        feeds = {each.name: x for each, x in zip(self._signature.inputs, inputs, strict=True)}
        return run_session(self._session, feeds, self._graph)


def _nudged(array: NDArray[Any]) -> NDArray[Any]:
    noise = np.random.default_rng(0).standard_normal(array.shape, np.float32)
    if array.dtype == np.uint8:  # one pixel in a hundred moves a step, which is about as much
        return np.asarray(np.rint(array + 0.2 * noise).clip(0, 255), np.uint8)
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * (1 + _NUDGE * noise), array.dtype)
