"""Record what one variant predicts, in each runtime and precision that this host has."""

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.images.sources import ROLES
from pareflow.measure.predictions import Predictions
from pareflow.measure.scoring import Scorer
from pareflow.models.card import Description


def accuracy(step: Step) -> None:
    params, checkpoint = step.params.measure, step.inputs("prune").get(step.variant)
    card = Description.load(checkpoint or step.input("model")).card
    models = step.artifacts("prune", "export", "quantize", "engine", "paddle")
    models = runnable(models, params.runtimes, params.device)
    calibration, evaluation = (Crops.load(step.photographs(role)) for role in ROLES)
    scorer = Scorer(step.artifact("original"), calibration, evaluation, params.device, step.output)
    Predictions(scorer.scored(models, card)).save(step.output)


run_step(accuracy)
