"""Optional training of a shrunken model: distillation from the original, and labels if any."""

import logging
import math
import signal
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.interrupts import deferring
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import torch_device
from pareflow.progress import progress
from pareflow.prune.config import FinetuneConfig
from pareflow.prune.record import Epoch, best_of
from pareflow.prune.resume import TrainingState
from pareflow.prune.tracing import BATCH
from pareflow.tasks import TASKS

logger = logging.getLogger(__name__)

_WARM_UP = 0.05  # of all steps


def learning_rate(peak: float, steps: int, step: int) -> float:
    """A linear warm-up, then half a cosine."""
    warm_up = min((step + 1) / math.ceil(_WARM_UP * steps), 1)
    return peak * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def finetune(
    student: Classifier,
    teacher: Classifier,
    photographs: Crops,
    config: FinetuneConfig,
    seed: int,
    folder: Path,
    stale_statistics: bool = False,
) -> list[Epoch]:
    """Train `student` in place, and leave it with the weights that validated best.

    BatchNorm's statistics stay fixed, which suits small batches, unless they are stale.
    """
    trainer = _Trainer(student.module, teacher, photographs, seed, torch_device(config.device))
    state = TrainingState(student.module, trainer.optimiser, folder)
    done = state.progress
    if done.epochs:
        logger.info("resuming fine-tuning at step %d", done.step)
    else:
        state.end_epoch(Epoch(0, 0, 0, None, *trainer.validate(config.batch_size)))

    with deferring(signal.SIGINT, signal.SIGTERM) as interrupted:
        for epoch in range(len(done.epochs), config.epochs + 1):
            if epoch > best_of(done.epochs).epoch + config.patience:
                break
            batches = trainer.batches(epoch, config.batch_size)
            rate_at = partial(learning_rate, config.learning_rate, config.epochs * len(batches))
            for numbers in progress(batches[len(done.losses) :], f"fine-tuning, epoch {epoch}"):
                started = time.perf_counter()
                done.losses.append(trainer.train(numbers, rate_at(done.step), stale_statistics))
                done.seconds += time.perf_counter() - started
                done.step += 1
                if interrupted.is_set():
                    state.save()
                    logger.warning("saved at step %d; the same command resumes", done.step)
                    raise KeyboardInterrupt
            rate, loss = rate_at(done.step - 1), float(np.mean(done.losses))
            result = Epoch(epoch, done.seconds, rate, loss, *trainer.validate(config.batch_size))
            state.end_epoch(result)
            logger.info(
                "epoch %d took %.1f s: validation loss %.4f, agreement %.1f%%",
                *(epoch, result.seconds, result.validation_loss, result.validation_agreement),
            )
    student.module.cpu().eval().load_state_dict(state.best_weights)
    logger.info("kept the weights of epoch %d", best_of(done.epochs).epoch)
    return done.epochs


class _Trainer:
    def __init__(
        self, student: nn.Module, teacher: Classifier, data: Crops, seed: int, device: str
    ) -> None:
        self._data, self._seed, self._device = data, seed, device
        self._task = TASKS[teacher.card.task]
        with torch.no_grad():
            sample = teacher.module(torch.from_numpy(next(data.batches(BATCH))))
        self._loss = self._task.distillation_loss(sample)
        self._teacher = deepcopy(teacher.module).to(self._device)
        self._student = student.requires_grad_().to(self._device)
        # Refitting leaves tensors on very different scales, so each gets a step to suit it.
        self.optimiser = torch.optim.Adam(
            {"params": [each], "scale": max(float(each.detach().square().mean().sqrt()), 1e-3)}
            for each in student.parameters()
        )

    def batches(self, epoch: int, size: int) -> list[NDArray[np.int64]]:
        """A new view of every training photograph, in an order that only the seed decides."""
        random, training = np.random.default_rng([self._seed, epoch]), self._data.holdout.fit
        rounds = 2 * epoch + random.integers(2, size=len(training))
        return _split(random.permutation(rounds * len(self._data) + training), size)

    def train(self, numbers: NDArray[np.int64], rate: float, stale_statistics: bool) -> float:
        for layer in self._student.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = stale_statistics and len(numbers) > 1
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["scale"]
        loss = self._score(numbers)[0].mean()
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return float(loss.detach())

    @torch.no_grad()
    def validate(self, size: int) -> tuple[float, float]:
        """The loss, and the agreement in percent, on the photographs set aside."""
        self._student.eval()
        batches = _split(np.array(self._data.holdout.check), size)
        scores = zip(*map(self._score, batches), strict=True)
        losses, given, wanted = (torch.cat(each).cpu().numpy() for each in scores)
        return float(losses.mean()), 100 * float(self._task.agrees([given], [wanted]).mean())

    def _score(self, numbers: NDArray[np.int64]) -> tuple[Tensor, Tensor, Tensor]:
        """Each photograph's loss, and the student's and the teacher's outputs."""
        batch = torch.from_numpy(self._data.views(numbers.tolist(), self._seed)).to(self._device)
        with torch.no_grad():
            wanted = self._teacher(batch)
        given, truth = self._student(batch), None
        if self._data.labels:
            truth = torch.tensor(np.take(self._data.labels, numbers, mode="wrap")).to(self._device)
        losses = self._loss(given, wanted, truth)
        if not losses.mean().isfinite():
            raise PareflowError("Fine-tuning diverged. Lower its `learning_rate`.")
        return losses, given, wanted


def _split(numbers: NDArray[np.int64], largest: int) -> list[NDArray[np.int64]]:
    return np.array_split(numbers, math.ceil(len(numbers) / largest))
