"""Record what the unpruned model predicts. Every variant is compared with its first answers."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.accuracy import record_predictions
from pareflow.params.pruning import ORIGINAL
from pareflow.runtimes.catalogue import float_versions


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
