"""Draw the calibration and evaluation photographs, and crop them for the model."""

import json

from pareflow.flow.step import Step, run_step
from pareflow.images.config import LABELLED
from pareflow.images.sets import Pool, write_sets
from pareflow.images.sources import Role, find_source
from pareflow.models.card import Description
from pareflow.tasks import TASKS
from pareflow.tasks.quality import tell_what_they_can_prove


def data(step: Step) -> None:
    params, card = step.params.data, Description.load(step.input("model")).card
    listed = params.user_files().get("classes", params.classes)

    def pool(role: Role, source: str, limit: int) -> Pool:
        found = find_source(source, role, step.digest, params.imagenette)
        return Pool(source, found, limit, params.copies, params.imagenette)

    _, evaluation = write_sets(
        step.output,
        pool("calibration", params.calibration, params.calibration_images),
        pool("evaluation", params.evaluation, params.evaluation_images),
        card.preprocessing,
        TASKS[card.task].labeller(card.outputs, card.class_names, listed),
        params.seed,
    )
    (step.output / LABELLED).write_text(json.dumps(bool(evaluation.labels)), encoding="utf-8")
    tell_what_they_can_prove(evaluation)


run_step(data)
