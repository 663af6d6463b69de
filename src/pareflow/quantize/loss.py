"""How far a model's answers have moved from the float model's, without labels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp, softmax

from pareflow.errors import PareflowError
from pareflow.quantize.feed import Array, Feed
from pareflow.quantize.graphs import open_session
from pareflow.quantize.photographs import Inputs

_LEAST_CONFIDENCE = 0.75
_SAMPLE = 2**14  # of the values of an output that is not class scores, per batch


class Verdict(NamedTuple):
    loss: float  # in points, of the output that is worst off
    steady_loss: float  # from no count of rare events, and so fit to rank by
    agreement: float | None  # in percent; None if no output is class scores


class Judge:
    def __init__(self, model: ModelProto, images: Inputs, threads: int) -> None:
        self._feed, self._images, self._threads = Feed.of(model), images, threads
        self._expected = self._outputs(model, simulated=False)
        if not self._expected:
            raise PareflowError("The model has no numeric output by which to judge int8.")
        if not all(np.isfinite(output).all() for output in self._expected):
            raise PareflowError("The float model gives NaN or infinity. Check its preprocessing.")

    def __call__(self, candidate: ModelProto, *, simulated: bool) -> Verdict:
        pairs = zip(self._expected, self._outputs(candidate, simulated), strict=True)
        verdicts = [compare(expected, actual) for expected, actual in pairs]
        agreements = [v.agreement for v in verdicts if v.agreement is not None]
        return Verdict(
            max(v.loss for v in verdicts),
            max(v.steady_loss for v in verdicts),
            min(agreements, default=None),
        )

    def _outputs(self, model: ModelProto, simulated: bool) -> list[Array]:
        """Whole numbers, such as the best class, count only where there is nothing finer."""
        session = open_session(model, self._threads, simulated=simulated)
        batches = [
            list(map(self._kept, outputs))
            for outputs in self._feed.run(session, self._images, trimmed=True)
        ]
        outputs = [
            np.concatenate(output) for output in zip(*batches, strict=True) if output[0] is not None
        ]
        return [x for x in outputs if x.dtype.kind == "f"] or outputs

    def _kept(self, output: Any) -> Array | None:
        """Class scores as photographs × classes, and anything else as a flat sample."""
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub":
            return None
        wide = [size for size in output.shape[1:] if size > 1]
        if output.dtype.kind == "f" and len(wide) == 1 and len(output) <= self._feed.batch:
            return output.reshape(len(output), -1)
        return output.reshape(-1)[:: output.size // _SAMPLE | 1].copy()


def compare(expected: Array, actual: Array) -> Verdict:
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return Verdict(100.0, 100.0, 0.0 if expected.ndim == 2 else None)
    if expected.dtype.kind != "f":
        changed = 100 * float(np.mean(expected != actual))
        return Verdict(changed, changed, None)
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    if expected.ndim == 2:
        agreement = 100 * float(np.mean(expected.argmax(axis=1) == actual.argmax(axis=1)))
        return Verdict(*_top1_loss(*_logits([expected, actual])), agreement)
    noise = 100 * float(np.mean((actual - expected) ** 2)) / (float(expected.var()) or 1)
    return Verdict(noise, noise, None)


def _logits(outputs: Sequence[Array]) -> list[Array]:
    """On a scale at which the float model is at least fairly sure of its answers.

    Otherwise a model that is never sure, as on unfamiliar photographs, would have nothing to lose.
    """
    if (
        outputs[0].min() >= 0
        and outputs[0].max() <= 1
        and np.allclose(outputs[0].sum(axis=1), 1, atol=0.01)
    ):
        outputs = [np.log(np.maximum(output, 1e-30)) for output in outputs]

    def doubt(log_scale: float) -> float:
        confidence = softmax(math.exp(log_scale) * outputs[0], axis=1).max(axis=1).mean()
        return _LEAST_CONFIDENCE - float(confidence)

    scale = math.exp(brentq(doubt, 0, 30)) if doubt(0) > 0 > doubt(30) else 1
    return [scale * output for output in outputs]


def _top1_loss(expected: Array, actual: Array) -> tuple[float, float]:
    """The points lost, if the float model's confidence is each class's chance of being right."""
    rows, best = np.arange(len(expected)), expected.argmax(axis=1)
    chances = softmax(expected, axis=1)
    changed = chances[rows, best] - chances[rows, actual.argmax(axis=1)]
    # Answers that change are too rare to count well. But noise in a score loses, on average, half
    # the divergence of right-or-wrong, and every photograph tells of that.
    before, after = (_right_or_wrong(logits, best) for logits in (expected, actual))
    divergence = (np.exp(before) * (before - after)).sum(axis=1)
    steady = 100 * max(float(divergence.mean()), 0) / 2
    return min(max(100 * float(changed.mean()), steady), 100), steady


def _right_or_wrong(logits: Array, best: Array) -> Array:
    """The logarithms of the chances of the class `best`, and of all the others together."""
    logs, is_best = log_softmax(logits, axis=1), np.arange(logits.shape[1]) == best[:, None]
    return np.stack([logs[is_best], logsumexp(np.where(is_best, -np.inf, logs), axis=1)], axis=1)
