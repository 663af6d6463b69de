"""Distillation from the original, and from labels if there are any, for some epochs or minutes."""

import logging
import math
import signal
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from pareflow.allocator import reusing_memory
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.interrupts import deferring
from pareflow.machine import usable_cores
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import half_precision, torch_device
from pareflow.prune.config import FinetuneConfig
from pareflow.prune.finetuning.lessons import Lessons
from pareflow.prune.finetuning.network import FoldedNetwork
from pareflow.prune.finetuning.rate import suggested_rate
from pareflow.prune.finetuning.resume import TrainingState
from pareflow.prune.finetuning.schedule import Schedule, learning_rate
from pareflow.prune.finetuning.soap import Soap
from pareflow.prune.record import Epoch, best_of
from pareflow.tasks import TASKS

logger = logging.getLogger(__name__)

_CPU_BATCH = 16  # a larger one is run in parts, which is as fast and bounds the memory
_STATISTICS_BATCHES, _RATE_PHOTOGRAPHS = 8, 96


def finetune(
    student: Classifier,
    teacher: Classifier,
    photographs: Crops,
    config: FinetuneConfig,
    seed: int,
    folder: Path,
    stale_statistics: bool = False,
    stand_in: Runner | None = None,
) -> list[Epoch]:
    """Train `student` in place, and leave it with the weights that validated best.

    BatchNorm's statistics stay fixed. If they are stale, they are first measured afresh. On a CPU,
    `stand_in` answers for the teacher, which would otherwise take longer than a small student does.
    """
    started, device = time.perf_counter(), torch_device(config.device)
    student.module.requires_grad_().to(device)
    with reusing_memory(), ThreadPoolExecutor(usable_cores()) as workers:
        stand_in = stand_in if device == "cpu" else None
        trainer = _Trainer(
            student, teacher.on(device), photographs, config, seed, workers, stand_in
        )
        state = TrainingState(student.module, trainer.optimiser, folder, started)
        done = state.progress
        if done.epochs:
            logger.info("resuming fine-tuning at step %d", done.step)
        else:
            done.suggested_rate = trainer.suggest_rate()
            state.end_epoch(0, *trainer.validate())
        if stale_statistics and not done.step:
            trainer.measure_statistics()
        steps = len(photographs.holdout.fit) / trainer.batch
        schedule = Schedule(config, steps, done.epochs[0].seconds)
        _train(trainer, state, schedule, config)
    student.module.cpu().load_state_dict(state.best_weights)
    logger.info("kept the weights of epoch %d", best_of(done.epochs).epoch)
    return done.epochs


def _train(
    trainer: "_Trainer", state: TrainingState, schedule: Schedule, config: FinetuneConfig
) -> None:
    done = state.progress
    peak, rate = config.learning_rate or done.suggested_rate, 0.0
    with deferring(signal.SIGINT, signal.SIGTERM) as interrupted:
        for epoch in range(len(done.epochs), schedule.epochs + 1):
            if config.patience and epoch > best_of(done.epochs).epoch + config.patience:
                break
            while (share := schedule.share(done.step, state.seconds)) < epoch / schedule.epochs:
                done.losses.append(trainer.train(done.step, rate := learning_rate(peak, share)))
                done.step += 1
                if interrupted.is_set():
                    state.save()
                    logger.warning("saved at step %d; the same command resumes", done.step)
                    raise KeyboardInterrupt
            result = state.end_epoch(rate, *trainer.validate())
            logger.info(
                "epoch %d of %d took %.1f s, to step %d: validation loss %.4f, agreement %.1f%%",
                *(epoch, schedule.epochs, result.seconds, done.step),
                *(result.validation_loss, result.validation_agreement),
            )
            if share >= 1:  # the minutes were too few for every epoch to have a step
                break


class _Validation(NamedTuple):
    loss: float
    agreement: float  # in percent


class _Trainer:
    def __init__(
        self,
        student: Classifier,
        teacher: Classifier,
        photographs: Crops,
        config: FinetuneConfig,
        seed: int,
        workers: Executor,
        stand_in: Runner | None,
    ) -> None:
        most = min(config.batch_size, len(photographs.holdout.fit))
        parts = math.ceil(most / _CPU_BATCH) if student.device.type == "cpu" else 1
        self._part, self.batch = most // parts, most // parts * parts
        self._student, self._network = student, FoldedNetwork(student, self._part)
        folded, size = FoldedNetwork(teacher, self._part), student.card.preprocessing
        self._task = TASKS[teacher.card.task]
        self._lessons = Lessons(
            folded, self._task, size, photographs, self.batch, seed, workers, stand_in
        )
        self._held_out = self._lessons.plain(photographs.holdout.check)
        self._loss = self._task.distillation_loss(self._held_out[0].answers)
        self.optimiser = Soap(self._network.parameters)

    def train(self, step: int, rate: float) -> float:
        images, answers, labels = self._lessons.at(step)
        total = 0.0
        for start in range(0, self.batch, self._part):
            rows = slice(start, start + self._part)
            with half_precision(self._student.device):
                given = self._network(images[rows])
            losses = self._loss(given, answers[rows], None if labels is None else labels[rows])
            (loss := losses.sum() / self.batch).backward()
            total += float(loss.detach())
        _require_finite(total)
        self.optimiser.step(rate)
        self.optimiser.zero_grad()
        return total

    @torch.no_grad()
    def validate(self) -> _Validation:
        """On the photographs set aside, in float32."""
        rows = []
        for images, answers, labels in self._held_out:
            given = self._network(images)
            losses = self._loss(given, answers, labels).cpu().numpy()
            agrees = self._task.agrees([given.cpu().numpy()], [answers.cpu().numpy()])
            rows.append([losses, 100 * agrees])
        result = _Validation(*np.hstack(rows).mean(1).tolist())
        _require_finite(result.loss)
        return result

    def suggest_rate(self) -> float:
        """From the photographs that it trains on: it cannot learn what it loses only on others."""
        fit = self._lessons.photographs.holdout.fit
        lessons = self._lessons.plain(fit[:: math.ceil(len(fit) / _RATE_PHOTOGRAPHS)])
        return suggested_rate(self._network, lessons, self._loss)

    def measure_statistics(self) -> None:
        batches = (self._lessons.at(step).images for step in range(_STATISTICS_BATCHES))
        update_bn(batches, self._student.module)


def _require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise PareflowError("Fine-tuning diverged. Lower its `learning_rate`.")
