"""Draw the calibration and evaluation photographs, and crop them for the model."""

from pareflow.flow.step import Step, run_step
from pareflow.images.sets import Pool, write_sets
from pareflow.images.sources import ROLES, find_source
from pareflow.models.card import Description
from pareflow.tasks import TASKS


def data(step: Step) -> None:
    params, card = step.params.data, Description.load(step.input("model")).card
    listed = params.user_files().get("classes", params.classes)
    calibration, evaluation = (find_source(params, role, step.digest) for role in ROLES)
    write_sets(
        step.output,
        Pool(params.calibration, calibration, params.calibration_images, params.copies),
        Pool(params.evaluation, evaluation, params.evaluation_images, params.copies),
        card.preprocessing,
        TASKS[card.task].labeller(card.outputs, card.class_names, listed),
        params.seed,
    )


run_step(data)
