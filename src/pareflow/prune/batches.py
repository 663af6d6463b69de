"""The batches that a model is measured and refitted on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pareflow.images.crops import Crops
from pareflow.prune.layer import BATCH

_MAX_VIEWS = 1024
_VIEWS_PER_PHOTOGRAPH = 2  # as it is, and mirrored
_HELD_OUT_EVERY = 8


@dataclass(frozen=True)
class Batches:
    """Made on demand, so that memory does not depend on the number of photographs."""

    photographs: Crops
    seed: int

    def __len__(self) -> int:
        return math.ceil(min(_VIEWS_PER_PHOTOGRAPH * len(self.photographs), _MAX_VIEWS) / BATCH)

    def images(self, batch: int) -> Tensor:
        numbers = map(self._view, self._places(batch))
        return torch.from_numpy(self.photographs.views(numbers, self.seed))

    def held_out(self, batch: int) -> Tensor:
        return torch.tensor([place % _HELD_OUT_EVERY == 0 for place in self._places(batch)])

    def _places(self, batch: int) -> range:
        return range(batch * BATCH, (batch + 1) * BATCH)

    def _view(self, place: int) -> int:
        """Every batch has some of both sides of the split, since a layer may need only one."""
        fit, check = self.photographs.holdout
        held, offset = divmod(place, _HELD_OUT_EVERY)
        side, turn = (fit, place - held - 1) if offset else (check, held)
        round_, index = divmod(turn, len(side))
        return round_ * len(self.photographs) + side[index]
