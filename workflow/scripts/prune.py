"""Shrink the model as one variant asks, refit it, and fine-tune it if asked."""

from pareflow.flow.step import Skip, Step, run_step
from pareflow.models.card import copy_checkpoint, why_no_module
from pareflow.prune.record import PruningRecord


def prune(step: Step) -> None:
    params, model = step.params.prune, step.input("model")
    if params.variants[step.variant].unchanged:
        copy_checkpoint(model, step.output)
        PruningRecord(layers=[]).save(step.output)
        return
    if reason := why_no_module(model):
        raise Skip(reason)

    # Only now, so that a copy does not wait for torch.
    from pareflow.images.crops import Crops
    from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
    from pareflow.prune.variant import Variant, make_variant

    pruned, record = make_variant(
        load_checkpoint(model),
        Variant.of(params.variants[step.variant].model_dump(), params.min_channels),
        Crops.load(step.input("data") / "calibration"),
        step.state,
    )
    save_checkpoint(pruned, step.output)
    record.save(step.output)


run_step(prune)
