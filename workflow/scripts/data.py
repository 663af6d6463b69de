"""Draw the calibration and evaluation photographs, and crop them for the model."""

from pareflow.flow.step import Step, run_step
from pareflow.images.classes import ClassIndex, read_class_list
from pareflow.images.imagenette import Archive
from pareflow.images.sets import Pool, find_source, write_sets
from pareflow.models.card import Card


def data(step: Step) -> None:
    params, card = step.params.data, Card.of_checkpoint(step.input("model"))
    files = params.user_files()
    archive = Archive(**dict(params.imagenette or {}))
    listed = files.get("classes", params.classes)
    names = read_class_list(listed, card.outputs) if listed else card.class_names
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
        ClassIndex(names, card.outputs),
        params.seed,
    )


run_step(data)
