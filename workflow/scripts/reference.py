"""Record what the unpruned model predicts. Every variant is compared with its first answers."""

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.images.sources import ROLES
from pareflow.measure.predictions import Predictions
from pareflow.measure.scoring import Scorer
from pareflow.models.card import Description


def reference(step: Step) -> None:
    params, card = step.params.measure, Description.load(step.input("model")).card
    checkpoint, export = step.artifacts("model", "original")
    own = checkpoint if checkpoint.exists else export
    models = runnable([checkpoint, export], [own.runtime, *params.runtimes], params.device)
    calibration, evaluation = (Crops.load(step.photographs(role)) for role in ROLES)
    scorer = Scorer(export, calibration, evaluation, params.device, step.output)
    Predictions(scorer.scored(models, card)).save(step.output)


run_step(reference)
