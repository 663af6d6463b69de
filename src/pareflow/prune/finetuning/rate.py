"""A learning rate that suits a student. The best ones differ tenfold between networks."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from pareflow.prune.finetuning.network import FoldedNetwork
from pareflow.prune.finetuning.soap import filter_sizes
from pareflow.tasks.task import DistillationLoss

_NUDGE = 0.01
_SHARE = 1 / 12
_HIGHEST = 0.01


@torch.no_grad()
def suggested_rate(
    student: FoldedNetwork, batches: Sequence[Tensor], loss: DistillationLoss, start: float
) -> float:
    """A share of the random step that would cost as much as the loss at the `start`."""
    random, costs = torch.Generator().manual_seed(0), []
    for images in batches:
        before, weights = student(images), [(each, each.clone()) for each in student.parameters]
        for weight, _ in weights:
            noise = torch.randn(weight.shape, generator=random).to(weight.device)
            weight.addcmul_(noise, filter_sizes(weight), value=_NUDGE)
        costs.append(float(loss(student(images), before, None).mean()))
        for weight, saved in weights:
            weight.copy_(saved)
    return min(_SHARE * _NUDGE * math.sqrt(max(start, 0) / max(fmean(costs), 1e-12)), _HIGHEST)
