"""Record what one variant predicts, in each runtime and precision that this host has."""

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.scoring import score_artifacts
from pareflow.models.card import Description
from pareflow.tasks import TASKS


def accuracy(step: Step) -> None:
    params, task = step.params.measure, TASKS[Description.load(step.input("model")).card.task]
    models = step.artifacts("prune", "export", "quantize", "engine", "paddle")
    models = runnable(models, params.runtimes, params.device)
    photographs = Crops.load(step.photographs("evaluation"))
    score_artifacts(models, photographs, task, params.device).save(step.output)


run_step(accuracy)
