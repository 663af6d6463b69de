"""Record what the unpruned model predicts. Every variant is compared with its first answers."""

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.scoring import score_artifacts
from pareflow.models.card import Description
from pareflow.tasks import TASKS


def reference(step: Step) -> None:
    params, task = step.params.measure, TASKS[Description.load(step.input("model")).card.task]
    checkpoint, export = step.artifacts("model", "original")
    own = checkpoint if checkpoint.exists else export
    models = runnable([checkpoint, export], [own.runtime, *params.runtimes], params.device)
    photographs = Crops.load(step.photographs("evaluation"))
    score_artifacts(models, photographs, task, params.device).save(step.output)


run_step(reference)
