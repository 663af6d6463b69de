"""Remove channels, as one variant asks."""

from pareflow.flow.step import Step, run_step
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.prune.ratio import prune_by_ratio


def prune(step: Step) -> None:
    params = step.params.prune
    model = load_checkpoint(step.input("model"))
    pruned = prune_by_ratio(model, params.variants[step.variant].ratio, params.min_channels)
    save_checkpoint(pruned, step.output)


run_step(prune)
