"""How far one output has moved from the float model's, in points, without labels."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp, softmax

from pareflow.graph.feed import Array

_SAMPLE = 2**14  # of a large output's values, per photograph
_LEAST_CONFIDENCE = 0.75
_FEWEST_VALUES = 8  # from which to tell a channel's variance
_NOISE_IN_SCORES = 0.1  # its weight: class scores bear far more noise than their top-1 shows


class Output(NamedTuple):
    values: Array  # photographs × picks
    shape: tuple[int, ...]  # for one photograph, less its dimensions of 1
    picks: Array  # the flat positions of the values kept
    is_row: bool  # laid out as class scores are: [batch, n], or pooled to [batch, n, 1, 1]


class LossEstimate(NamedTuple):
    loss: float
    steady_loss: float  # from no count of rare events, and so fit to rank by
    agreement: float | None  # in percent; None if the output cannot be class scores


def sampled(output: Any, batch: int) -> Output | None:
    """None for an output that is not numbers."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub" or not output.size:
        return None
    rows = output if output.ndim and len(output) <= batch else output[None]
    shape = tuple(size for size in rows.shape[1:] if size > 1) or (1,)
    is_row = len(shape) == 1 and shape != (1,) and rows.ndim != 3
    return Output(rows.reshape(len(rows), -1)[:, _picks(shape)], shape, _picks(shape), is_row)


@cache
def _picks(shape: tuple[int, ...]) -> Array:
    size = int(np.prod(shape))
    if len(shape) == 1 or size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, _SAMPLE, replace=False))


def worst(verdicts: Iterable[LossEstimate]) -> LossEstimate:
    """Over a model's outputs."""
    losses, steady_losses, agreements = zip(*verdicts, strict=True)
    agreement = min((each for each in agreements if each is not None), default=None)
    return LossEstimate(max(losses), max(steady_losses), agreement)


def compare(expected: Output, actual: Output | None, *, is_scores: bool = False) -> LossEstimate:
    """`is_scores` where the output is known to be class scores. Otherwise it only may be."""
    if not actual or expected.shape != actual.shape or not np.isfinite(actual.values).all():
        return LossEstimate(100.0, 100.0, None)
    if expected.values.dtype.kind != "f":
        changed = 100 * float(np.mean(expected.values != actual.values))
        return LossEstimate(changed, changed, None)
    before, after = expected.values.astype(np.float64), actual.values.astype(np.float64)
    are_chances = expected.shape[0] > 1 and len(expected.shape) == 1 and _add_up_to_one(before)
    if not (expected.is_row or are_chances):
        noise = _noise(before, after, expected)
        return LossEstimate(noise, noise, None)

    if are_chances:
        is_scores = True
        before, after = (np.log(np.maximum(chances, 1e-30)) for chances in (before, after))
    best, sharpening = before.argmax(axis=1), _sharpening(before)
    loss, steady = _top1_loss(sharpening * before, sharpening * after)
    agreement = 100 * float(np.mean(best == after.argmax(axis=1)))
    if is_scores:
        return LossEstimate(loss, steady, agreement)
    # Where one column nearly always wins, as among a box's corners, top-1 says nothing.
    classifies = np.bincount(best).max() <= len(best) / 2
    noise = _noise(before, after, expected) * (_NOISE_IN_SCORES if classifies else 1)
    return LossEstimate(max(loss, noise), steady if classifies else max(steady, noise), agreement)


def _add_up_to_one(values: Array) -> bool:
    return bool(0 <= values.min() <= values.max() <= 1) and np.allclose(values.sum(1), 1, atol=0.01)


def _noise(expected: Array, actual: Array, layout: Output) -> float:
    """The squared error in percent of the variance, taken channel by channel and averaged.

    Otherwise a detector's boxes would drown its scores. Any axis may be the one of channels.
    """
    errors = (actual - expected) ** 2
    shares = [min(float(errors.mean() / (expected.var() or np.mean(expected**2) or 1)), 1)]
    for channels in np.unravel_index(layout.picks, layout.shape):
        counts = len(expected) * np.bincount(channels)
        means = np.bincount(channels, expected.sum(axis=0)) / counts.clip(1)
        spreads = np.bincount(channels, ((expected - means[channels]) ** 2).sum(axis=0))
        # A channel that hardly varies may still be off by a hundredth of its level, at 1 point.
        levels = means**2 if len(layout.shape) > 1 else np.maximum(means**2, np.median(means**2))
        spreads += counts * levels / 100
        known = (counts >= _FEWEST_VALUES) & (spreads > 0)
        if known.any():
            ratios = np.bincount(channels, errors.sum(axis=0))[known] / spreads[known]
            shares.append(float(ratios.clip(max=1).mean()))
    return 100 * max(shares)


def _sharpening(logits: Array) -> float:
    """The factor at which the float model is at least fairly sure of its answers.

    Otherwise a model that is never sure, as on unfamiliar photographs, would have nothing to lose.
    """

    def doubt(log_factor: float) -> float:
        confidence = softmax(math.exp(log_factor) * logits, axis=1).max(axis=1).mean()
        return _LEAST_CONFIDENCE - float(confidence)

    return math.exp(brentq(doubt, 0, 30)) if doubt(0) > 0 > doubt(30) else 1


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
