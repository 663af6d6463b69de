"""Record what one variant's int8 model predicts on this host."""

from pareflow.backends.catalogue import int8_versions
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.quality import record_predictions


def accuracy_int8(step: Step) -> None:
    versions = int8_versions(step.variant, step.input("quantize"))
    photographs = Crops.load(step.input("data") / "evaluation")
    record_predictions(versions, photographs, step.output, threads=step.threads)


run_step(accuracy_int8)
