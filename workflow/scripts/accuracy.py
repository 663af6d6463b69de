"""Record what one variant predicts in each runtime."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.accuracy import record_predictions
from pareflow.runtimes.catalogue import ModelFiles


def accuracy(step: Step) -> None:
    record_predictions(
        ModelFiles(step.input("prune"), step.input("export")),
        Crops.load(step.input("data") / "evaluation"),
        step.output,
        runtimes=step.params.measure.runtimes,
        threads=step.threads,
        device=step.params.measure.device,
    )


run_step(accuracy)
