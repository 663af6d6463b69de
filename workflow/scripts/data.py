"""Draw the calibration and evaluation photographs, and crop them for the model."""

from pareflow.flow.step import Step, run_step
from pareflow.images.imagenette import IMAGENETTE
from pareflow.images.sets import Pool, find_source, write_sets
from pareflow.models.card import Description
from pareflow.tasks import TASKS


def data(step: Step) -> None:
    params, card = step.params.data, Description.load(step.input("model")).card
    files = params.user_files()
    archive, listed = params.imagenette or IMAGENETTE, files.get("classes", params.classes)
    calibration = find_source(
        files.get("calibration", params.calibration), "calibration", step.digest, archive
    )
    evaluation = find_source(
        files.get("evaluation", params.evaluation), "evaluation", step.digest, archive
    )
    write_sets(
        step.output,
        Pool(params.calibration, calibration, params.calibration_images, params.copies),
        Pool(params.evaluation, evaluation, params.evaluation_images, params.copies),
        card.preprocessing,
        TASKS[card.task].labeller(card.outputs, card.class_names, listed),
        params.seed,
    )


run_step(data)
