"""How far two values of any ONNX type are apart. NaN is never near a number."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Difference(NamedTuple):
    """The three sizes are infinite where shapes, kinds or text differ, or where NaN is."""

    identical: bool = True  # bit for bit
    largest: float = 0.0
    relative: float = 0.0  # that, as a share of the largest expected value
    rms: float = 0.0  # a share by root mean square; of whole numbers, the share that differ
    above_atol: int = 0
    values: int = 0
    nans: int = 0  # in the same places in both


_UNLIKE = Difference(False, math.inf, math.inf, math.inf)


def difference(expected: Any, actual: Any, atol: float = 0) -> Difference:
    """Of lists of arrays, each size is that of the array that is worst off."""
    ours, theirs = list(arrays_in(expected)), list(arrays_in(actual))
    forms = [[(a.shape, a.dtype.kind) for a in arrays] for arrays in (ours, theirs)]
    if type(expected) is not type(actual) or forms[0] != forms[1]:
        return _UNLIKE
    return combined(
        _of_arrays(a.ravel(), b.ravel(), atol) for a, b in zip(ours, theirs, strict=True)
    )


def combined(each: Iterable[Difference]) -> Difference:
    """The worst of their sizes, and the sums of their counts."""
    identical, *columns = zip(Difference(), *each, strict=True)
    return Difference(all(identical), *map(max, columns[:3]), *map(sum, columns[3:]))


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


def _of_arrays(expected: NDArray[Any], actual: NDArray[Any], atol: float) -> Difference:
    if expected.dtype.kind in "OUS":
        count = int((expected != actual).sum())
        return (_UNLIKE if count else Difference())._replace(above_atol=count, values=expected.size)
    wide, other = (x.astype(complex if x.dtype.kind == "c" else float) for x in (expected, actual))
    both_nan = np.isnan(wide) & np.isnan(other)
    with np.errstate(invalid="ignore"):
        distances = np.where(both_nan | (wide == other), 0, np.abs(wide - other))
    distances[np.isnan(distances)] = math.inf
    largest, sizes = float(distances.max(initial=0)), np.abs(wide[np.isfinite(wide)])
    if expected.dtype.kind in "iub":
        rms = int(np.count_nonzero(distances)) / (expected.size or 1)
    else:
        rms = float(np.linalg.norm(distances) / (np.linalg.norm(sizes) or 1))
    return Difference(
        identical=expected[~both_nan].tobytes() == actual[~both_nan].tobytes(),
        largest=largest,
        relative=0 if largest <= atol else largest / float(sizes.max(initial=1e-12)),
        rms=rms,
        above_atol=int((distances > atol).sum()),
        values=expected.size,
        nans=int(both_nan.sum()),
    )
