"""More inputs from the same photographs: mirrored, and zoomed in."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from pareflow.images.crops import Crops
from pareflow.images.transforms import Pixels, normalise


def views(photographs: Crops, numbers: Iterable[int], seed: int) -> NDArray[np.float32]:
    """The model's inputs. View `n` shows photograph `n % len(photographs)`.

    The first round through the photographs shows them as they are; later rounds vary them.
    """
    inputs = []
    for number in numbers:
        round_, index = divmod(number, len(photographs))
        crop = photographs.pixels(index)
        if round_ >= 2:
            crop = zoomed(crop, np.random.default_rng([seed, number]))
        inputs.append(normalise(crop[:, ::-1] if round_ % 2 else crop, photographs.preprocessing))
    return np.stack(inputs)


def zoomed(crop: Pixels, random: np.random.Generator) -> Pixels:
    height, width = crop.shape[:2]
    rows, columns = (max(round(side * random.uniform(0.6, 1)), 1) for side in (height, width))
    top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
    window = crop[top : top + rows, left : left + columns]
    return np.asarray(cv2.resize(window, (width, height), interpolation=cv2.INTER_CUBIC))
