"""Shrink the model as one variant asks, refit it, and fine-tune it if asked."""

from dataclasses import replace

from pareflow.allocator import use_huge_pages
from pareflow.flow.step import Step, run_step
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.card import copy_checkpoint
from pareflow.prune.config import PruneConfig
from pareflow.prune.record import PruningRecord


def shrink(step: Step) -> list[Artifact]:
    params = step.params.prune
    config = PruneConfig.of(params.variants[step.variant], min_channels=params.min_channels)
    if config.unchanged:
        copy_checkpoint(step.input("model"), step.output)
        PruningRecord(layers=[]).save(step.output)
        return [checkpoint_artifact(step.output, step.variant)]
    model = replace(step.artifact("model"), variant=step.variant)

    use_huge_pages()
    # Only now, so that a copy does not wait for torch.
    from pareflow.images.crops import Crops
    from pareflow.prune.variant import prune

    photographs = Crops.load(step.photographs("calibration"))
    return prune(model, photographs, config, step.output, step.state)


run_step(shrink)
