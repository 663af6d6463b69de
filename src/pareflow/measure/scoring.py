"""Running models over the evaluation photographs."""

from collections.abc import Iterable

import numpy as np

from pareflow.arrays import Array
from pareflow.backends.registry import open_artifact
from pareflow.backends.runner import Runner
from pareflow.images.dataset import Dataset
from pareflow.machine import allowed_threads
from pareflow.measure.predictions import Predicted, Predictions
from pareflow.models.artifact import Artifact
from pareflow.sections import Device
from pareflow.tasks.task import Task

_BATCH = 16


def predict(runner: Runner, photographs: Dataset, task: Task, batch_size: int = _BATCH) -> Array:
    predictions = []
    for batch in photographs.batches(batch_size):
        # A shorter batch would go through another of an engine's profiles, with other kernels.
        outputs = runner.run([np.resize(batch, (batch_size, *batch.shape[1:]))])
        predictions.append(task.decode([output[: len(batch)] for output in outputs]))
    return np.concatenate(predictions)


def score_artifacts(
    models: Iterable[Artifact], photographs: Dataset, task: Task, device: Device
) -> Predictions:
    scored = []
    for model in models:
        rows = []
        if model.exists:
            with open_artifact(model, allowed_threads(), device) as runner:
                rows = predict(runner, photographs, task, model.batch or _BATCH).tolist()
        scored.append(Predicted(**vars(model), ranking=rows))
    return Predictions(scored)
