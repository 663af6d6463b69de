"""Record what one variant's Paddle models predict on this host."""

from pareflow.backends.catalogue import paddle_versions
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.quality import record_predictions


def accuracy_paddle(step: Step) -> None:
    versions = paddle_versions(step.variant, step.input("paddle"))
    photographs = Crops.load(step.input("data") / "evaluation")
    record_predictions(versions, photographs, step.output, threads=step.threads)


run_step(accuracy_paddle)
