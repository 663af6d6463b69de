"""Record what the unpruned model predicts. Every variant is compared with its PyTorch answers."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.accuracy import record_predictions
from pareflow.runtimes.catalogue import ModelFiles


def reference(step: Step) -> None:
    record_predictions(
        ModelFiles(step.input("model"), step.input("original")),
        Crops.load(step.input("data") / "evaluation"),
        step.output,
        runtimes=sorted({"torch", *step.params.measure.runtimes}),
        threads=step.threads,
        device=step.params.measure.device,
    )


run_step(reference)
