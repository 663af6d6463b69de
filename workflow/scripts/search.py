"""Search for the fastest version of the model within the limit, and keep its finalists."""

import json
from dataclasses import replace

from pareflow.allocator import use_huge_pages
from pareflow.flow.step import Skip, Step, run_step
from pareflow.images.config import LABELLED
from pareflow.models.artifact import Artifact
from pareflow.search.config import PREFIX, Goal


def find_finalists(step: Step) -> list[Artifact]:
    params = step.params
    if params.search.is_off():
        raise Skip("search.minutes is 0.")

    use_huge_pages()
    # Only now, so that a step that is turned off does not wait for them.
    from pareflow.images.crops import Crops
    from pareflow.search.searcher import search

    is_labelled = json.loads((step.input("data") / LABELLED).read_bytes())
    goal = Goal(
        max_loss=params.report.max_accuracy_loss,
        batch=params.latency.batch,
        threads=params.latency.threads,
        runtimes=params.measure.runtimes,
        device=params.measure.device,
        seconds=params.latency.brief_seconds,
        min_agreement=None if is_labelled else params.report.min_agreement,
        engines=params.engine.wanted,
    )
    original = replace(step.artifact("original"), variant=f"{PREFIX}0")
    photographs = Crops.load(step.photographs("calibration"))
    return search(
        step.input("model"), original, photographs, params.search, goal, step.output, step.state
    )


run_step(find_finalists)
