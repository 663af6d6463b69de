"""Running models over photographs."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pareflow.arrays import Array, Arrays
from pareflow.backends.registry import open_artifact
from pareflow.backends.runner import Runner
from pareflow.images.crops import Crops
from pareflow.images.dataset import Dataset, Mapped
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sources import cropped_again
from pareflow.images.synthetic import made_up_picture
from pareflow.images.transforms import preprocess
from pareflow.machine import allowed_threads
from pareflow.measure.predictions import Predicted
from pareflow.models.artifact import Artifact
from pareflow.models.card import Card
from pareflow.models.metadata import read_card
from pareflow.sections import Device
from pareflow.tasks import TASKS
from pareflow.tasks.task import Task

_BATCH = 16
_ENOUGH_TO_RANK = 128  # photographs
RUINED = 100.0  # points


def predict(runner: Runner, photographs: Dataset, task: Task, batch_size: int = _BATCH) -> Array:
    return np.concatenate(list(map(task.decode, _outputs(runner, photographs, batch_size))))


def first_outputs(runner: Runner, photographs: Dataset, batch_size: int | None = None) -> Array:
    return np.concatenate([each[0] for each in _outputs(runner, photographs, batch_size or _BATCH)])


class SetAside:
    """The calibration photographs that nothing is fitted to, with the original's outputs."""

    def __init__(self, original: Artifact, calibration: Crops, most: int | None = None) -> None:
        self._calibration, self._most = calibration, most or len(calibration)
        self.task, self.labels = TASKS[read_card(original.file).task], self.at(None).labels
        with open_artifact(original, allowed_threads(), "cpu") as runner:
            self.expected = first_outputs(runner, self.at(None))

    def at(self, preprocessing: Preprocessing | None) -> Dataset:
        photographs = self._calibration.at(preprocessing)
        return (photographs.check if len(photographs) > 1 else photographs).at_most(self._most)

    def risk(self, actual: Array, expected: Array | None = None) -> float:
        """How far those outputs are from the original's, or from `expected`, in points."""
        expected = self.expected if expected is None else expected
        usable = np.isfinite(expected).all(axis=1)
        if not usable.any() or not np.isfinite(actual[usable]).all():
            return RUINED
        pair = (each[usable].astype(np.float64) for each in (expected, actual))
        return min(self.task.estimate_loss(*pair).steady_loss, RUINED)


class Scorer:
    """Records what models predict for the evaluation photographs, and each one's risk."""

    def __init__(
        self,
        original: Artifact,
        calibration: Crops,
        evaluation: Crops,
        device: Device,
        scratch: Path,
    ) -> None:
        self._aside = SetAside(original, calibration, _ENOUGH_TO_RANK)
        self._evaluation, self._device, self._scratch = evaluation, device, scratch

    def scored(self, models: Iterable[Artifact], card: Card) -> list[Predicted]:
        """Those of one variant."""
        with cropped_again(self._evaluation, card.preprocessing, self._scratch) as photographs:
            return [
                self._scored(model, photographs) if model.exists else Predicted(**vars(model))
                for model in models
            ]

    def _scored(self, model: Artifact, photographs: Crops) -> Predicted:
        aside, preprocessing = self._aside, photographs.preprocessing
        test = Mapped(lambda picture: preprocess(picture, preprocessing), [made_up_picture()])
        with open_artifact(model, allowed_threads(), self._device) as runner:
            return Predicted(
                **vars(model),
                ranking=predict(runner, photographs, aside.task, model.batch or _BATCH).tolist(),
                risk=aside.risk(first_outputs(runner, aside.at(preprocessing), model.batch)),
                test_output=np.nan_to_num(first_outputs(runner, test, model.batch)[0]).tolist(),
            )


def _outputs(runner: Runner, photographs: Dataset, batch_size: int) -> Iterator[Arrays]:
    for batch in photographs.batches(batch_size):
        # A shorter batch would go through another of an engine's profiles, with other kernels.
        outputs = runner.run([np.resize(batch, (batch_size, *batch.shape[1:]))])
        yield [output[: len(batch)] for output in outputs]
