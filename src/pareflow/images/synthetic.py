"""Made-up inputs, for checking or timing a model where there are no photographs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pareflow.arrays import Array
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import Pixels, normalise

_DISTINCT = 8  # items of a batch, which then repeats


def made_up(
    shape: Sequence[int],
    dtype: DTypeLike = np.float32,
    *,
    seed: int = 0,
    batched: bool = True,
    preprocessing: Preprocessing | None = None,
    span: tuple[float, float] = (-2, 2),
) -> Array:
    """An input within the range of real ones, as far as `preprocessing` or else `span` tells it."""
    count, *sizes = shape if batched else (1, *shape)

    def item(number: int) -> Array:
        if preprocessing and tuple(sizes) == preprocessing.shape:
            return normalise(_picture(preprocessing.crop, number), preprocessing)
        if np.dtype(dtype) == np.uint8:
            return 255 * clouds(sizes, number)
        if np.dtype(dtype).kind != "f":  # often indices or masks, for which 1 is safe
            return np.ones(sizes)
        return span[0] + (span[1] - span[0]) * clouds(sizes, number)

    items = [item(seed * _DISTINCT + number) for number in range(min(count, _DISTINCT))]
    return np.asarray(np.resize(items, shape), dtype, order="C")


def clouds(shape: Sequence[int], seed: int) -> NDArray[np.float32]:
    """Values from 0 to 1 that, like a photograph's, change slowly along every long axis."""
    values = np.random.default_rng(seed).standard_normal(shape)
    if axes := [axis for axis, size in enumerate(shape) if size > 4]:
        cycles = [np.fft.fftfreq(n, 1 / n) if n > 4 else np.zeros(1) for n in shape]
        frequency = np.sqrt(sum(along**2 for along in np.ix_(*cycles)))
        spectrum = np.fft.fftn(values, axes=axes) / np.maximum(frequency, 1)
        values = np.fft.ifftn(spectrum, axes=axes).real
    return np.asarray(0.5 + values / (5 * np.sqrt(np.mean(values**2))), np.float32).clip(0, 1)


def made_up_picture() -> Pixels:
    """It goes out with a model, where a photograph of the user's must not."""
    return _picture((240, 320), 0)


def _picture(size: tuple[int, int], seed: int) -> Pixels:
    colours, light = (clouds((*size, n), 2 * seed + n // 3) for n in (3, 1))
    tint = np.random.default_rng(seed).uniform(-0.25, 0.25, 3)  # so that answers differ
    return np.asarray(255 * (0.3 * colours + 0.7 * light + tint).clip(0, 1), np.uint8)
