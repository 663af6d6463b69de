"""The batches that a student trains on: new views of the photographs, and the teacher's answers."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pareflow.backends.runner import Runner
from pareflow.images.augmentation import patched, warped
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import Pixels, normalise, scaled_down
from pareflow.models.torch_device import half_precision
from pareflow.prune.finetuning.network import FoldedNetwork
from pareflow.tasks.task import Task

_PATCHED = 0.4  # the share of batches
# A mirror changes a few answers in any task, and most of them for digits or arrows.
_MIRRORED_PHOTOGRAPHS, _LEAST_KEPT_IN_A_MIRROR = 64, 0.65


class Lesson(NamedTuple):
    images: Tensor  # at the student's size
    answers: Tensor
    labels: Tensor | None


@dataclass(frozen=True)
class Lessons:
    """Each depends only on the seed and its step, so a run that resumes sees the same ones."""

    teacher: FoldedNetwork
    task: Task
    student: Preprocessing
    photographs: Crops
    batch: int
    seed: int
    workers: Executor
    stand_in: Runner | None = None  # a faster copy of the teacher, for the training batches

    def at(self, step: int) -> Lesson:
        numbers, random = self._numbers(step), np.random.default_rng([self.seed, step])
        crops = map(self.photographs.pixels, numbers)
        warp = partial(warped, mirrors=self.mirrors)
        views = list(self.workers.map(warp, crops, random.spawn(self.batch)))
        if mixed := random.random() < _PATCHED:
            views = [patched(view, views[row - 1], random) for row, view in enumerate(views)]
        with half_precision(self.teacher.device):
            return self._lesson(views, None if mixed else numbers, self.stand_in)

    @cached_property
    def mirrors(self) -> bool:
        """Whether a mirror image shows what its photograph does, going by the teacher."""
        kept = []
        for step in range(math.ceil(_MIRRORED_PHOTOGRAPHS / self.batch)):
            crops = list(map(self.photographs.pixels, self._numbers(step)))
            sides = crops, [np.ascontiguousarray(crop[:, ::-1]) for crop in crops]
            lessons = (self._lesson(views, None, self.stand_in) for views in sides)
            kept.append(self.task.agrees(*([each.answers.cpu().numpy()] for each in lessons)))
        return bool(np.mean(kept) >= _LEAST_KEPT_IN_A_MIRROR)

    def plain(self, numbers: list[int]) -> list[Lesson]:
        """These photographs as they are, with the teacher's answers in float32."""
        batches = (numbers[at : at + self.batch] for at in range(0, len(numbers), self.batch))
        return [self._lesson(list(map(self.photographs.pixels, each)), each) for each in batches]

    def _numbers(self, step: int) -> list[int]:
        fit = self.photographs.holdout.fit
        places = (divmod(step * self.batch + row, len(fit)) for row in range(self.batch))
        return [fit[_shuffled(len(fit), self.seed, round_)[place]] for round_, place in places]

    @torch.no_grad()
    def _lesson(
        self, views: list[Pixels], numbers: list[int] | None, stand_in: Runner | None = None
    ) -> Lesson:
        """`numbers` are the photographs whose labels hold for these views."""
        own, known, labels = self.photographs.preprocessing, self.photographs.labels, None
        inputs = {size: self._inputs(views, size) for size in {own, self.student}}
        if known and numbers:
            labels = torch.tensor([known[number] for number in numbers], device=self.teacher.device)
        if stand_in:
            answers = torch.from_numpy(stand_in.run([inputs[own].numpy()])[0])
        else:
            answers = self.teacher(inputs[own])
        return Lesson(inputs[self.student], answers, labels)

    def _inputs(self, views: list[Pixels], size: Preprocessing) -> Tensor:
        images = self.workers.map(lambda view: normalise(scaled_down(view, size), size), views)
        return torch.from_numpy(np.stack(list(images))).to(self.teacher.device)


@lru_cache(2)
def _shuffled(count: int, seed: int, round_: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, round_, count]).permutation(count)
