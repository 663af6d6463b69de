"""The inputs that a model is measured and refitted on."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import torch

from pareflow.arrays import Array
from pareflow.images.augmentation import warped
from pareflow.images.crops import Crops
from pareflow.images.dataset import Dataset, Mapped
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import normalise, scaled_down
from pareflow.prune.tracing import BATCH

HELD_OUT_EVERY = 8  # so every batch has both sides of the split, since a layer may need only one
_MAX_VIEWS = 1024


def views_of(photographs: Crops, preprocessing: Preprocessing, seed: int) -> Dataset:
    """Whole batches: the photographs as they are, and then mirrored."""

    def rounds(side: list[int]) -> Iterator[int]:
        return (start + number for start in count(0, len(photographs)) for number in side)

    def view(number: int) -> Array:
        round_, index = divmod(number, len(photographs))
        crop = photographs.pixels(index)
        if round_ >= 2:  # of a handful of photographs
            crop = warped(crop, np.random.default_rng([seed, number]))
        crop = scaled_down(crop, preprocessing)
        return normalise(crop[:, ::-1] if round_ % 2 else crop, preprocessing)

    fit, check = map(rounds, photographs.holdout)
    size = BATCH * math.ceil(min(2 * len(photographs), _MAX_VIEWS) / BATCH)
    numbers = [next(fit if place % HELD_OUT_EVERY else check) for place in range(size)]
    return Mapped(view, numbers, seed=seed)


def batch_at(views: Dataset, start: int) -> torch.Tensor:
    """On PyTorch's default device."""
    return torch.as_tensor(next(views.subset(range(start, start + BATCH)).batches(BATCH)))
