"""From ranges and weights to integers and scales."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import WeightedNode

# `portable` and `vnni` have uint8 activations and int32 biases, `symmetric` int8 and float ones.
Target = Literal["portable", "vnni", "symmetric"]

_SMALLEST_SCALE = 1e-12


class Grid(NamedTuple):
    """The 256 values that an activation can take."""

    scale: np.float32
    zero_point: np.uint8 | np.int8


class Weights(NamedTuple):
    integers: NDArray[np.int8]
    scales: NDArray[np.float32]  # by output channel


def grid_for(span: Range, target: Target) -> Grid:
    if target == "symmetric":
        return signed_grid(span)
    scale = max((span.high - span.low or 1) / 255, _SMALLEST_SCALE)
    return Grid(np.float32(scale), np.uint8(round(-span.low / scale)))


def signed_grid(span: Range, steps: int = 127) -> Grid:
    return Grid(np.float32(max((span.magnitude or 1) / steps, _SMALLEST_SCALE)), np.int8(0))


def most_steps(target: Target) -> int:
    """Of an activation that takes the place of weights, whose pairs cannot be known beforehand."""
    return 64 if target == "portable" else 127


def round_weights(
    layer: WeightedNode, input_scale: np.float32, target: Target, feedback: NDArray[Any] | None
) -> Weights:
    weight = layer.weight()
    rows = layer.rows(weight).reshape(layer.channels, layer.depth)
    largest = np.abs(rows).max(axis=1)
    # Without VNNI, x86 sums the products two at a time in 16 bits, and saturates. It cannot if
    # each pair of weights adds up to at most 128, which costs far less than halving them all.
    ends_pair = np.zeros(layer.depth, bool)
    if target == "portable" and not layer.depthwise:
        # With an odd number of channels, oneDNN starts afresh at each tap, and MLAS does not.
        ends_pair[1 :: 1 if layer.kernel and weight.shape[1] % 2 else 2] = True
    pairs = (rows + np.roll(rows, 1, axis=1))[:, ends_pair]
    largest = np.maximum(largest, np.abs(pairs).max(axis=1, initial=0))
    # A dead filter's bias, counted in steps of both scales, must still fit in int32.
    for_bias = np.abs(layer.bias()) / (float(input_scale) * 2**29)
    scales = np.maximum(np.maximum(largest / 127, for_bias), _SMALLEST_SCALE).astype(np.float32)
    steps = rows / scales[:, None]
    rounded = np.rint(steps) if feedback is None else _in_turn(steps, feedback, ends_pair)
    integers = np.empty(weight.shape, np.int8)
    layer.rows(integers)[...] = rounded.reshape(layer.rows(weight).shape)
    return Weights(integers, scales)


def _in_turn(steps: NDArray[Any], feedback: NDArray[Any], ends_pair: NDArray[Any]) -> NDArray[Any]:
    """Round a column at a time, each moved to make up for the errors before it."""
    groups, depth, _ = feedback.shape
    columns = np.ascontiguousarray(steps.reshape(groups, -1, depth).mT)
    rounded, errors, shares = np.zeros_like(columns), np.zeros_like(columns), feedback.mT.copy()
    for at in range(depth):
        moved = columns[:, at] + (shares[:, at, None, :at] @ errors[:, :at])[:, 0]
        if ends_pair[at]:
            moved = moved.clip(-128 - rounded[:, at - 1], 128 - rounded[:, at - 1])
        rounded[:, at] = np.rint(moved).clip(-127, 127)
        errors[:, at] = columns[:, at] - rounded[:, at]
    return rounded.mT
