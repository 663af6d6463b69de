"""The inputs that a model is measured and refitted on."""

import math
from collections.abc import Iterator
from itertools import count

import torch

from pareflow.images.crops import Crops
from pareflow.images.dataset import Dataset, Mapped
from pareflow.prune.tracing import BATCH

HELD_OUT_EVERY = 8  # so every batch has both sides of the split, since a layer may need only one
_MAX_VIEWS = 1024


def views_of(photographs: Crops, seed: int) -> Dataset:
    """Whole batches: the photographs as they are, and then mirrored."""

    def rounds(side: list[int]) -> Iterator[int]:
        return (start + number for start in count(0, len(photographs)) for number in side)

    fit, check = map(rounds, photographs.holdout)
    size = BATCH * math.ceil(min(2 * len(photographs), _MAX_VIEWS) / BATCH)
    numbers = [next(fit if place % HELD_OUT_EVERY else check) for place in range(size)]
    return Mapped(lambda number: photographs.views([number], seed)[0], numbers, seed=seed)


def batch_at(views: Dataset, start: int) -> torch.Tensor:
    return torch.from_numpy(next(views.subset(range(start, start + BATCH)).batches(BATCH)))
