"""Made-up pictures, for checking a model where there are no photographs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import normalise


def clouds(shape: Sequence[int], seed: int) -> NDArray[np.float32]:
    """Values from 0 to 1 that, like a photograph's, change slowly along every long axis."""
    values = np.random.default_rng(seed).standard_normal(shape)
    if axes := [axis for axis, size in enumerate(shape) if size > 4]:
        cycles = [np.fft.fftfreq(n, 1 / n) if n > 4 else np.zeros(1) for n in shape]
        frequency = np.sqrt(sum(along**2 for along in np.ix_(*cycles)))
        spectrum = np.fft.fftn(values, axes=axes) / np.maximum(frequency, 1)
        values = np.fft.ifftn(spectrum, axes=axes).real
    return np.asarray(0.5 + values / (5 * np.sqrt(np.mean(values**2))), np.float32).clip(0, 1)


def synthetic_input(preprocessing: Preprocessing, seed: int) -> NDArray[np.float32]:
    colours, light = (clouds((*preprocessing.crop, n), 2 * seed + n // 3) for n in (3, 1))
    tint = np.random.default_rng(seed).uniform(-0.25, 0.25, 3)  # so that answers differ
    picture = (0.3 * colours + 0.7 * light + tint).clip(0, 1)
    return normalise((255 * picture).astype(np.uint8), preprocessing)
