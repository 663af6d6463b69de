"""The batches that a model is measured and refitted on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pareflow.images.crops import Crops
from pareflow.images.views import set_aside, views
from pareflow.prune.layer import BATCH

_MAX_VIEWS = 1024
_VIEWS_PER_PHOTOGRAPH = 2  # as it is, and mirrored


@dataclass(frozen=True)
class Batches:
    """Made on demand, so that memory does not depend on the number of photographs."""

    photographs: Crops
    seed: int

    def __len__(self) -> int:
        return math.ceil(min(_VIEWS_PER_PHOTOGRAPH * len(self.photographs), _MAX_VIEWS) / BATCH)

    def images(self, batch: int) -> Tensor:
        return torch.from_numpy(views(self.photographs, self._numbers(batch), self.seed))

    def held_out(self, batch: int) -> Tensor:
        aside = set_aside(self.photographs)
        return torch.from_numpy(aside[[number % len(aside) for number in self._numbers(batch)]])

    def _numbers(self, batch: int) -> range:
        return range(batch * BATCH, (batch + 1) * BATCH)
