"""Telling the user what a variant has cost, and what would cost less."""

import logging

import torch

from pareflow.arrays import Array
from pareflow.images.crops import Crops
from pareflow.models.classifier import Classifier
from pareflow.prune.config import PruneConfig
from pareflow.prune.shrinking import Shrinker
from pareflow.prune.tracing import BATCH
from pareflow.tasks import TASKS
from pareflow.tasks.intervals import percentage

logger = logging.getLogger(__name__)

_WRECKED = 7  # points, by an estimate that takes every change for a loss


def log_outcome(
    shrinker: Shrinker, variant: Classifier, config: PruneConfig, photographs: Crops | None
) -> None:
    original, task = shrinker.original, TASKS[variant.card.task]
    logger.info("kept %.1f%% of the MACs", 100 * variant.cost().macs / shrinker.macs)
    if not photographs or len(photographs) < 2:
        return
    expected, actual = (outputs_set_aside(model, photographs) for model in (original, variant))
    same = task.agrees([actual], [expected])
    logger.info(
        "agrees with the original on %.1f%% (%.1f to %.1f) of the %d photographs set aside",
        *percentage(same),
        len(same),
    )
    if config.has_budget and (loss := task.estimate_loss(expected, actual).loss) > _WRECKED:
        logger.warning(
            "This budget wrecks the model: it may lose as much as %.0f points. %s",
            *(loss, " ".join(_better_levers(shrinker, config))),
        )


def _better_levers(shrinker: Shrinker, config: PruneConfig) -> list[str]:
    levers = []
    if config.size is None and config.macs:
        now, then = (shrinker.plan(config.updated(size=size)) for size in (None, "auto"))
        if then.scale.size != now.scale.size:
            levers.append(
                "`--size auto` would feed it {}×{} pixels".format(*then.scale.size)
                + f", for about {then.error / now.error:.0%} of this error."
            )
    if config.finetune is None:
        levers.append(
            "`--finetune '{minutes: 6}'` wins much of a loss back, most of all on a narrow task."
        )
    return levers or ["Ask for a smaller saving, or give it more photographs and more minutes."]


@torch.inference_mode()
def outputs_set_aside(model: Classifier, photographs: Crops) -> Array:
    batches = photographs.at(model.card.preprocessing).check.batches(BATCH)
    return torch.cat([model.module(torch.from_numpy(batch)) for batch in batches]).numpy()
