"""Comparing two values of any ONNX type, so that NaN is never equal to a number."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Difference(NamedTuple):
    identical: bool
    largest: float  # infinite if they differ in shape, type or text, or in where NaN or infinity is
    relative: float  # as a share of the largest expected value
    above_atol: int
    values: int
    nans: int  # in the same places in both


def difference(expected: Any, actual: Any, atol: float) -> Difference:
    ours, theirs = list(arrays_in(expected)), list(arrays_in(actual))
    forms = [[(a.shape, a.dtype) for a in arrays] for arrays in (ours, theirs)]
    if type(expected) is not type(actual) or forms[0] != forms[1]:
        return Difference(False, math.inf, math.inf, 0, 0, 0)
    gaps = [_gap(*pair, atol) for pair in zip(ours, theirs, strict=True)]
    identical, largest, relative, *counts = zip(
        Difference(True, 0.0, 0.0, 0, 0, 0), *gaps, strict=True
    )
    return Difference(all(identical), max(largest), max(relative), *map(sum, counts))


def arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, list):
        for item in value:
            yield from arrays_in(item)
    elif isinstance(value, dict):
        yield from (np.array(list(value), object), np.array(list(value.values())))
    elif value is not None:
        yield np.asarray(value)


def bytes_in(value: Any) -> int:
    return sum(
        sum(len(str(item).encode()) for item in array.flat)
        if array.dtype == object
        else array.nbytes
        for array in arrays_in(value)
    )


def _gap(expected: NDArray[Any], actual: NDArray[Any], atol: float) -> Difference:
    expected, actual = expected.reshape(-1), actual.reshape(-1)
    if expected.dtype.kind in "OUS":
        count = int((expected != actual).sum())
        return Difference(
            not count,
            math.inf if count else 0.0,
            math.inf if count else 0.0,
            count,
            expected.size,
            0,
        )
    wide, other = (
        x.astype(np.result_type(float, x.dtype.kind == "c" and 1j)) for x in (expected, actual)
    )
    both_nan = np.isnan(wide) & np.isnan(other)
    identical = expected[~both_nan].tobytes() == actual[~both_nan].tobytes()
    with np.errstate(invalid="ignore"):
        distances = np.where(both_nan | (wide == other), 0, np.abs(wide - other))
    distances[np.isnan(distances)] = math.inf
    largest, scale = float(distances.max(initial=0)), np.abs(wide[np.isfinite(wide)]).max(initial=0)
    relative = 0 if largest <= atol else largest / scale if scale else math.inf
    above = int((distances > atol).sum())
    return Difference(
        identical, largest, float(relative), above, expected.size, int(both_nan.sum())
    )
