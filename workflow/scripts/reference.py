"""Record what the unpruned model predicts. Every variant is compared with its first answers."""

from pareflow.backends.catalogue import float_versions
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.quality import record_predictions
from pareflow.prune.config import ORIGINAL


def reference(step: Step) -> None:
    params, folders = step.params.measure, (step.input("model"), step.input("original"))
    runtimes = dict.fromkeys(["torch", *params.runtimes])
    record_predictions(
        float_versions(ORIGINAL, *folders, runtimes, params.device),
        Crops.load(step.input("data") / "evaluation"),
        step.output,
        threads=step.threads,
        device=params.device,
    )


run_step(reference)
