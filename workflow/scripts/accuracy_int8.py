"""Record what one variant's int8 model predicts on this host."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.accuracy import record_predictions
from pareflow.runtimes.catalogue import Int8Files


def accuracy_int8(step: Step) -> None:
    record_predictions(
        Int8Files(step.input("quantize")),
        Crops.load(step.input("data") / "evaluation"),
        step.output,
        runtimes=[Int8Files.runtime],
        threads=step.threads,
        device="cpu",
    )


run_step(accuracy_int8)
