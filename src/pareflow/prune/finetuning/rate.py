"""A learning rate that suits a student. The best ones differ tenfold between networks."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch

from pareflow.prune.finetuning.lessons import Lesson
from pareflow.prune.finetuning.network import FoldedNetwork
from pareflow.prune.finetuning.soap import filter_sizes
from pareflow.tasks.task import DistillationLoss

_NUDGE = 0.01
_SHARE = 1 / 12
_HIGHEST = 0.01


@torch.no_grad()
def suggested_rate(
    student: FoldedNetwork, lessons: Sequence[Lesson], loss: DistillationLoss
) -> float:
    """A share of the random step that would double the student's loss on these lessons."""
    random, losses, costs = torch.Generator().manual_seed(0), [], []
    for images, answers, _ in lessons:
        before, weights = student(images), [(each, each.clone()) for each in student.parameters]
        for weight in student.parameters:
            noise = torch.randn(weight.shape, generator=random).to(weight.device)
            weight.addcmul_(noise, filter_sizes(weight), value=_NUDGE)
        losses += loss(before, answers, None).tolist()
        costs += loss(student(images), before, None).tolist()
        for weight, saved in weights:
            weight.copy_(saved)
    doubling = _NUDGE * math.sqrt(max(fmean(losses), 0) / max(fmean(costs), 1e-12))
    return min(_SHARE * doubling, _HIGHEST)
