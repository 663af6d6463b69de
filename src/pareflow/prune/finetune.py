"""Optional training of a shrunken model: distillation from the original, and labels if any."""

import logging
import math
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import torch_device
from pareflow.progress import progress
from pareflow.prune.config import FinetuneConfig
from pareflow.prune.layer import BATCH
from pareflow.prune.record import Epoch
from pareflow.prune.resume import TrainingState, deferred_interrupt
from pareflow.tasks import TASKS

logger = logging.getLogger(__name__)

_WARM_UP = 0.05  # of all steps


def learning_rate(peak: float, step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine."""
    warm_up = min((step + 1) / math.ceil(_WARM_UP * steps), 1)
    return peak * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def finetune(
    student: Classifier,
    teacher: Classifier,
    photographs: Crops,
    settings: FinetuneConfig,
    seed: int,
    folder: Path,
    stale_statistics: bool = False,
) -> list[Epoch]:
    """Train `student` in place, and leave it with the weights that validated best.

    BatchNorm's statistics stay fixed, which suits small batches, unless they are stale.
    """
    trainer = _Trainer(student, teacher, photographs, settings, seed, stale_statistics)
    state = TrainingState(trainer.student, trainer.optimiser, folder)
    if state.restore():
        logger.info("resuming fine-tuning at step %d", state.step)
    else:
        state.end_epoch(Epoch(0, 0, 0, None, *trainer.validate()))

    with deferred_interrupt() as interrupted:
        while (epoch := len(state.epochs)) <= min(
            settings.epochs, state.best_epoch + settings.patience
        ):
            batches = trainer.batches(epoch)
            for numbers in progress(batches[len(state.losses) :], f"fine-tuning, epoch {epoch}"):
                started = time.perf_counter()
                rate = learning_rate(
                    settings.learning_rate, state.step, settings.epochs * len(batches)
                )
                state.end_step(trainer.train(numbers, rate), time.perf_counter() - started)
                if interrupted.is_set():
                    state.save()
                    logger.warning("saved at step %d; the same command resumes", state.step)
                    raise KeyboardInterrupt
            rate = learning_rate(
                settings.learning_rate, state.step - 1, settings.epochs * len(batches)
            )
            result = Epoch(
                epoch, state.seconds, rate, float(np.mean(state.losses)), *trainer.validate()
            )
            state.end_epoch(result)
            logger.info(
                "epoch %d took %.1f s: validation loss %.4f, agreement %.1f%%",
                *(epoch, result.seconds, result.validation_loss, result.validation_agreement),
            )
    if interrupted.is_set():
        raise KeyboardInterrupt
    student.module.cpu().eval().load_state_dict(state.best_weights)
    logger.info("kept the weights of epoch %d", state.best_epoch)
    return state.epochs


class _Trainer:
    def __init__(
        self,
        student: Classifier,
        teacher: Classifier,
        photographs: Crops,
        settings: FinetuneConfig,
        seed: int,
        stale_statistics: bool,
    ) -> None:
        self._photographs, self._seed, self._batch_size = photographs, seed, settings.batch_size
        self._device, self._stale_statistics = torch_device(settings.device), stale_statistics
        with torch.no_grad():
            sample = teacher.module(torch.from_numpy(next(photographs.batches(BATCH))))
        self._task = TASKS[teacher.card.task]
        self._loss = self._task.distillation_loss(sample)
        self._teacher = deepcopy(teacher.module).to(self._device)
        self.student = student.module.requires_grad_().to(self._device)
        self._training, self._validation = map(np.array, photographs.holdout)
        # Refitting leaves tensors on very different scales, so each gets a step to suit it.
        self.optimiser = torch.optim.Adam(
            {
                "params": [parameter],
                "scale": max(float(parameter.detach().square().mean().sqrt()), 1e-3),
            }
            for parameter in self.student.parameters()
        )

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        """A new view of every training photograph, in an order that only the seed decides."""
        random = np.random.default_rng([self._seed, epoch])
        rounds = 2 * epoch + random.integers(2, size=len(self._training))
        numbers = random.permutation(self._training + rounds * len(self._photographs))
        return self._split(numbers)

    def train(self, numbers: NDArray[np.int64], rate: float) -> float:
        for layer in self.student.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = self._stale_statistics and len(numbers) > 1
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["scale"]
        loss = self._score(numbers)[0].mean()
        if not loss.isfinite():
            raise PareflowError("Fine-tuning diverged. Lower its `learning_rate`.")
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return float(loss.detach())

    @torch.no_grad()
    def validate(self) -> tuple[float, float]:
        """The loss, and the agreement in percent, on the photographs set aside."""
        self.student.eval()
        scores = map(self._score, self._split(self._validation))
        losses, given, wanted = (
            torch.cat(each).cpu().numpy() for each in zip(*scores, strict=True)
        )
        if not math.isfinite(loss := float(losses.mean())):
            raise PareflowError("Fine-tuning diverged. Lower its `learning_rate`.")
        return loss, 100 * float(self._task.agrees([given], [wanted]).mean())

    def _score(self, numbers: NDArray[np.int64]) -> tuple[Tensor, Tensor, Tensor]:
        """Each photograph's loss, and the student's and the teacher's outputs."""
        images = self._photographs.views(numbers.tolist(), self._seed)
        batch = torch.from_numpy(images).to(self._device)
        with torch.no_grad():
            wanted = self._teacher(batch)
        labels = self._photographs.labels
        truth = torch.tensor(np.take(labels, numbers, mode="wrap")) if labels else None
        given = self.student(batch)
        return (
            self._loss(given, wanted, truth if truth is None else truth.to(self._device)),
            given,
            wanted,
        )

    def _split(self, numbers: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return np.array_split(numbers, math.ceil(len(numbers) / self._batch_size))
