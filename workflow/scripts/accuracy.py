"""Record what one variant predicts, in each runtime and precision that this host has."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.images.sources import cropped_again
from pareflow.measure.scoring import score_artifacts
from pareflow.models.card import Description
from pareflow.tasks import TASKS


def accuracy(step: Step) -> None:
    params, checkpoint = step.params.measure, step.inputs("prune").get(step.variant)
    card = Description.load(checkpoint or step.input("model")).card
    models = step.artifacts("prune", "export", "quantize", "engine", "paddle")
    models = runnable(models, params.runtimes, params.device)
    photographs = Crops.load(step.photographs("evaluation"))
    with TemporaryDirectory(dir=step.output) as folder:
        if card.preprocessing != photographs.preprocessing:
            photographs = cropped_again(photographs, card.preprocessing, Path(folder), step.digest)
        score_artifacts(models, photographs, TASKS[card.task], params.device).save(step.output)


run_step(accuracy)
