"""Record what each of the search's finalists predicts."""

from pareflow.flow.step import Step, run_step


def search_accuracy(step: Step) -> None:
    folder = step.input("search")

    # Only now, so that a step that is turned off does not wait for them.
    from pareflow.images.crops import Crops
    from pareflow.images.sources import ROLES
    from pareflow.measure.predictions import Predictions
    from pareflow.measure.scoring import Scorer
    from pareflow.search.finalists import Finalists

    finalists = Finalists(folder)
    calibration, evaluation = (Crops.load(step.photographs(role)) for role in ROLES)
    scorer = Scorer(
        finalists.original, calibration, evaluation, step.params.measure.device, step.output
    )
    cards = {name: each.card for name, each in finalists.described.items()}
    scored = [scorer.scored([model], cards[model.variant])[0] for model in finalists.models]
    Predictions(scored).save(step.output)


run_step(search_accuracy)
