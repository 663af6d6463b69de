"""Record what one variant predicts in each runtime."""

from pareflow.backends.catalogue import float_versions
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.quality import record_predictions


def accuracy(step: Step) -> None:
    params, folders = step.params.measure, (step.input("prune"), step.input("export"))
    record_predictions(
        float_versions(step.variant, *folders, params.runtimes, params.device),
        Crops.load(step.input("data") / "evaluation"),
        step.output,
        threads=step.threads,
        device=params.device,
    )


run_step(accuracy)
