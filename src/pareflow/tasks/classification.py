"""One score per class: a logit, or a probability."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import scipy  # each part of it loads when it is first used

from pareflow.arrays import Array, Arrays
from pareflow.images.classes import ClassIndex, read_class_list, short_name
from pareflow.tasks.quality import Hits, Quality
from pareflow.tasks.task import DistillationLoss, LossEstimate, Task

if TYPE_CHECKING:
    from torch import Tensor

NO_ANSWER = -1
_LEAST_CONFIDENCE, _MOST_CONFIDENCE = 0.75, 0.9
_TEMPERATURE = 2.0
_LABEL_WEIGHT = 0.1
_NOISY_ROWS = 1024
# Where the truth lies, from a model's scores at 0 to its student's at 1, before labels have a say.
_STUDENTS_SHARE, _STUDENTS_SHARE_DEVIATION = 0.25, 0.2


class Classification(Task):
    def labeller(self, outputs: int, names: Sequence[str], listed: str | Path | None) -> ClassIndex:
        return ClassIndex(read_class_list(listed, outputs) if listed else names, outputs)

    def decode(self, outputs: Arrays) -> Array:
        """The five likeliest classes, best first."""
        scores = outputs[0]
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, :5].copy()  # a view keeps it all
        ranking[np.isnan(scores).any(axis=1)] = NO_ANSWER  # or class 0 would be right by luck
        return ranking

    def describe(self, prediction: Array, names: Sequence[str]) -> str:
        return "no answer" if prediction[0] == NO_ANSWER else short_name(names, prediction[0])

    def quality(self, predictions: Array, original: Array, labels: Sequence[int] | None) -> Quality:
        def hits(top: int) -> tuple[Hits, Hits] | None:
            if labels is None or predictions.shape[1] < top:
                return None
            before, after = (each[:, :top] == np.c_[labels] for each in (original, predictions))
            return before.any(axis=1), after.any(axis=1)

        answers = predictions[:, 0] != NO_ANSWER
        return Quality(
            agrees=answers & (predictions[:, 0] == original[:, 0]),
            always_answers=bool(answers[original[:, 0] != NO_ANSWER].all()),
            hits={"top-1": hits(1), "top-5": hits(5)},
        )

    def chance(self, outputs: int) -> float:
        return 100 / outputs

    def estimate_loss(self, expected: Array, actual: Array) -> LossEstimate:
        expected, actual = _as_logits(expected, actual)
        sharpening, agreement = _sharpening(expected), self.agrees([actual], [expected]).mean()
        loss, steady = _top1_loss(sharpening * expected, sharpening * actual)
        return LossEstimate(loss, steady, 100 * float(agreement))

    def forecast_loss(self, expected: Array, actual: Array, labels: Sequence[int] | None) -> float:
        """If the truth lay midway between the two, either would be as accurate as the other."""
        share = _students_share(*_as_logits(expected, actual), labels)
        return self.estimate_loss(expected, actual).steady_loss * max(1 - 2 * share, 0)

    def loss_at_agreement(self, expected: Array, agreement: float) -> float:
        """By adding noise to the scores, until they agree only so often."""
        logits = np.resize(_as_logits(expected, expected)[0], (_NOISY_ROWS, expected.shape[1]))
        noise = np.random.default_rng(0).normal(0, logits.std(1).mean(), logits.shape)

        def agrees_less(level: float) -> bool:
            return bool(100 * self.agrees([logits + level * noise], [logits]).mean() < agreement)

        levels = np.geomspace(1e-3, 10, 128).tolist()
        level = levels[max(bisect_left(levels, True, key=agrees_less) - 1, 0)]
        return self.estimate_loss(logits, logits + level * noise).steady_loss

    def distillation_loss(self, sample: "Tensor") -> DistillationLoss:
        """The KL divergence from the teacher, and a little of the labels' cross-entropy."""
        as_logits = _logit_reader(sample)

        def loss(student: "Tensor", teacher: "Tensor", labels: "Tensor | None") -> "Tensor":
            student, teacher = as_logits(student), as_logits(teacher)
            given, taught = ((each / _TEMPERATURE).log_softmax(1) for each in (student, teacher))
            divergence = (taught.exp() * (taught - given)).sum(1) * _TEMPERATURE**2
            if labels is None:
                return divergence
            likelihood = student.log_softmax(1).gather(1, labels[:, None])[:, 0]
            return divergence - _LABEL_WEIGHT * likelihood

        return loss

    def fisher_probe(self, output: "Tensor", noise: "Tensor") -> "Tensor":
        logits = _logit_reader(output.detach())(output)
        softened = logits.detach()  # to a model that is very sure, no change would seem to matter
        while (chances := softened.softmax(1)).amax(1).mean() > _MOST_CONFIDENCE:
            softened = softened / 2
        noise = noise * chances.sqrt()
        return (logits * (noise - chances * noise.sum(1, keepdim=True))).sum()


def add_up_to_one(scores: "Array | Tensor") -> bool:
    return bool(0 <= scores.min() <= scores.max() <= 1 and abs(scores.sum(1) - 1).max() <= 0.01)


def _as_logits(expected: Array, actual: Array) -> tuple[Array, Array]:
    if add_up_to_one(expected):
        return np.log(np.maximum(expected, 1e-30)), np.log(np.maximum(actual, 1e-30))
    return expected, actual


def _students_share(teacher: Array, student: Array, labels: Sequence[int] | None) -> float:
    """Of the blend of the two that best predicts the labels. Every photograph tells of that.

    Labels can only raise it: the teacher was often trained on these photographs, and knows them.
    """
    if labels is None:
        return _STUDENTS_SHARE

    def surprise(parameters: Array) -> float:
        sharpness, share = parameters
        blend = np.exp(sharpness) * (teacher + share * (student - teacher))
        logs = scipy.special.log_softmax(blend, axis=1)[np.arange(len(blend)), labels]
        return float(((share - _STUDENTS_SHARE) / _STUDENTS_SHARE_DEVIATION) ** 2 / 2 - logs.sum())

    bounds = (-5, 5), (_STUDENTS_SHARE, 1)
    return float(scipy.optimize.minimize(surprise, [0, _STUDENTS_SHARE], bounds=bounds).x[1])


def _logit_reader(sample: "Tensor") -> Callable[["Tensor"], "Tensor"]:
    """Undoes a final softmax or sigmoid, which would flatten any loss that is taken after it."""
    if add_up_to_one(sample):
        return lambda chances: chances.clamp(min=1e-30).log()
    if 0 <= sample.min() <= sample.max() <= 1:
        return lambda chances: chances.logit(eps=1e-7)
    return lambda logits: logits


def _sharpening(logits: Array) -> float:
    """The factor at which the float model is at least fairly sure of its answers.

    Otherwise a model that is never sure, as on unfamiliar photographs, would have nothing to lose.
    """

    def doubt(log_factor: float) -> float:
        confidence = scipy.special.softmax(math.exp(log_factor) * logits, axis=1).max(axis=1).mean()
        return _LEAST_CONFIDENCE - float(confidence)

    return math.exp(scipy.optimize.brentq(doubt, 0, 30)) if doubt(0) > 0 > doubt(30) else 1


def _top1_loss(expected: Array, actual: Array) -> tuple[float, float]:
    """The points lost, if the float model's confidence is each class's chance of being right."""
    rows, best = np.arange(len(expected)), expected.argmax(axis=1)
    chances = scipy.special.softmax(expected, axis=1)
    changed = chances[rows, best] - chances[rows, actual.argmax(axis=1)]
    # Answers that change are too rare to count well. But noise in a score loses, on average, half
    # the divergence of right-or-wrong, and every photograph tells of that.
    before, after = (_right_or_wrong(logits, best) for logits in (expected, actual))
    divergence = (np.exp(before) * (before - after)).sum(axis=1)
    steady = 100 * max(float(divergence.mean()), 0) / 2
    return min(max(100 * float(changed.mean()), steady), 100), steady


def _right_or_wrong(logits: Array, best: Array) -> Array:
    """The logarithms of the chances of the class `best`, and of all the others together."""
    logs = scipy.special.log_softmax(logits, axis=1)
    is_best = np.arange(logits.shape[1]) == best[:, None]
    others = scipy.special.logsumexp(np.where(is_best, -np.inf, logs), axis=1)
    return np.stack([logs[is_best], others], axis=1)
