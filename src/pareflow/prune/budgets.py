"""The subnet that meets a budget of MACs, or a speed-up on this host."""

import logging
import math

from pareflow.errors import PareflowError
from pareflow.images.dataset import Dataset
from pareflow.machine import usable_cores
from pareflow.prune.allocation import allocate, typical_time
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import Mask
from pareflow.prune.regression import Factoring
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.survey import Survey

logger = logging.getLogger(__name__)

# Two thin layers take longer per MAC than one whole one. The budget pays for that, not the user.
_FACTORED_SURCHARGE = 1.1


def choose_by_budget(
    space: SearchSpace, views: Dataset, config: PruneConfig
) -> tuple[Mask, dict[str, Factoring]]:
    """The channels to remove, and the layers to factor."""
    if config.speedup is None:
        survey, subnet = _for_macs(space, views, config.macs or 1)
    else:
        from pareflow.prune.speedup import for_speedup  # no other variant depends on timing

        threads = config.threads or usable_cores()
        survey, subnet = for_speedup(space, views, config.speedup, config.batch, threads)
    removed = survey.removed(subnet)
    logger.info("factoring %d layers and removing %d channels", len(subnet.ranks), removed.sum())
    return removed, survey.factorings(subnet)


def _for_macs(space: SearchSpace, views: Dataset, share: float) -> tuple[Survey, Subnet]:
    model = space.graph.model
    whole = model.cost().macs

    def work(name: str, subnet: Subnet) -> float:
        return space.macs(name, subnet) * (_FACTORED_SURCHARGE if name in subnet.ranks else 1)

    untouched = whole - space.total(work, Subnet())
    least = untouched + space.total(work, space.cheapest(work))
    if least > share * whole:
        raise PareflowError(
            f"{model.card.source} cannot be shrunk to {share:g} of its MACs. The smallest possible "
            f"budget is {math.ceil(1000 * least / whole) / 1000:g}."
        )
    survey = Survey(space, views)
    return survey, allocate(survey, work, share * whole - untouched, typical_time(space))
