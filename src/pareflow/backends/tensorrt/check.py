"""An engine counts only once it has given what ONNX Runtime gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.tensorrt.record import ProfileCheck
from pareflow.backends.tensorrt.signature import Signature
from pareflow.errors import PareflowError
from pareflow.graph.difference import difference
from pareflow.graph.feed import Arrays
from pareflow.graph.sessions import open_session, run_session

# Errors are by root mean square, as a share of the output. Rounding to float16, or to TF32 as
# fp32 may, moves a MobileNet's scores by up to 1.6%, and its probabilities by up to 4%.
_ROUNDING, _ROUNDING_OF_PROBABILITIES = 0.03, 0.08
_NUDGE = 1e-3  # about one step of float16 and TF32
_MOST = 0.5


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
