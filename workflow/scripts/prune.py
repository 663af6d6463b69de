"""Shrink the model as one variant asks, refit it, and fine-tune it if asked."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.prune.variant import Variant, make_variant


def prune(step: Step) -> None:
    params = step.params.prune
    pruned, record = make_variant(
        load_checkpoint(step.input("model")),
        Variant.of(params.variants[step.variant].model_dump(), params.min_channels),
        Crops.load(step.input("data") / "calibration"),
        step.state,
    )
    save_checkpoint(pruned, step.output)
    record.save(step.output)


run_step(prune)
