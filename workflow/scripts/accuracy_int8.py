"""Record what one variant's int8 model predicts on this host."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.accuracy import record_predictions
from pareflow.runtimes.catalogue import int8_versions


def accuracy_int8(step: Step) -> None:
    versions = int8_versions(step.variant, step.input("quantize"))
    photographs = Crops.load(step.input("data") / "evaluation")
    record_predictions(versions, photographs, step.output, threads=step.threads)


run_step(accuracy_int8)
