"""How far one output has moved from the float model's, in points, whatever its task may be."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pareflow.arrays import Array
from pareflow.tasks.classification import Classification, add_up_to_one
from pareflow.tasks.task import LossEstimate, Task

_SAMPLE = 2**14  # of a large output's values, per photograph
_FEWEST_VALUES = 8  # from which to tell a channel's variance
_NOISE_IN_SCORES = 0.1  # its weight: class scores bear far more noise than their top-1 shows


class SampledOutput(NamedTuple):
    values: Array  # photographs × picks
    shape: tuple[int, ...]  # for one photograph, less its dimensions of 1
    picks: Array  # the flat positions of the values kept
    is_row: bool  # laid out as class scores are: [batch, n], or pooled to [batch, n, 1, 1]


def sampled(output: Any, batch: int) -> SampledOutput | None:
    """None for an output that is not numbers."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fiub" or not output.size:
        return None
    rows = output if output.ndim and len(output) <= batch else output[None]
    shape = tuple(size for size in rows.shape[1:] if size > 1) or (1,)
    is_row = len(shape) == 1 and shape != (1,) and rows.ndim != 3
    picks = _picks(shape)
    return SampledOutput(rows.reshape(len(rows), -1)[:, picks], shape, picks, is_row)


@cache
def _picks(shape: tuple[int, ...]) -> Array:
    size = int(np.prod(shape))
    if len(shape) == 1 or size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, _SAMPLE, replace=False))


def worst(estimates: Iterable[LossEstimate]) -> LossEstimate:
    """Over a model's outputs."""
    losses, steady_losses, agreements = zip(*estimates, strict=True)
    agreement = min((each for each in agreements if each is not None), default=None)
    return LossEstimate(max(losses), max(steady_losses), agreement)


def estimate_loss(
    expected: SampledOutput, actual: SampledOutput | None, task: Task | None = None
) -> LossEstimate:
    """Without a `task`, a row of values may or may not be class scores."""
    if not actual or expected.shape != actual.shape or not np.isfinite(actual.values).all():
        return LossEstimate(100.0, 100.0, None)
    if expected.values.dtype.kind != "f":
        changed = 100 * float(np.mean(expected.values != actual.values))
        return LossEstimate(changed, changed, None)
    before, after = expected.values.astype(np.float64), actual.values.astype(np.float64)
    are_chances = expected.shape[0] > 1 and len(expected.shape) == 1 and add_up_to_one(before)
    if not (expected.is_row or are_chances):
        noise = _noise(before, after, expected)
        return LossEstimate(noise, noise, None)

    loss, steady, agreement = (task or Classification()).estimate_loss(before, after)
    if task or are_chances:
        return LossEstimate(loss, steady, agreement)
    # Where one column nearly always wins, as among a box's corners, top-1 says nothing.
    classifies = np.bincount(before.argmax(axis=1)).max() <= len(before) / 2
    noise = _noise(before, after, expected) * (_NOISE_IN_SCORES if classifies else 1)
    return LossEstimate(max(loss, noise), steady if classifies else max(steady, noise), agreement)


def _noise(expected: Array, actual: Array, layout: SampledOutput) -> float:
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
