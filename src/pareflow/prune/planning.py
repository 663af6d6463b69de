"""Dividing a saving between a smaller scale and a smaller subnet, by what each costs."""

from collections.abc import Callable
from functools import cache, cached_property
from math import inf
from typing import NamedTuple

from pareflow.images.crops import Crops
from pareflow.prune.allocation import allocate
from pareflow.prune.scales import Scale, at_scale, distillation_losses
from pareflow.prune.space import LayerCost, SearchSpace, Subnet
from pareflow.prune.survey import Survey
from pareflow.prune.views import views_of

# Much of what a smaller scale changes is harmless, as what a mirror image changes is. So its loss
# counts for less than a cut's, and for far less where training has enough photographs to undo it.
_SCALE_WEIGHT, _SCALE_WEIGHT_IF_UNDONE = 0.6, 0.2
_PHOTOGRAPHS_TO_UNDO = 20  # per output


class Budget(NamedTuple):
    """At one scale."""

    cost: LayerCost
    most: float  # for all layers together
    time: LayerCost  # where a saving would be felt


class Plan(NamedTuple):
    scale: Scale
    subnet: Subnet
    error: float  # a forecast of the KL divergence from the original


class Planner:
    """It measures each thing once, when it is first needed, and so serves any number of budgets."""

    def __init__(self, space: SearchSpace, photographs: Crops, seed: int) -> None:
        self.space, self._photographs, self._seed = space, photographs, seed
        self._loss_at = distillation_losses(space.graph.model, photographs)
        self.space_at = cache(lambda scale: space.at(at_scale(space.graph.model, scale)))

    @cached_property
    def survey(self) -> Survey:
        preprocessing = self.space.graph.model.card.preprocessing
        return Survey(self.space, views_of(self._photographs, preprocessing, self._seed))

    def plan(
        self, scales: list[list[Scale]], budget_at: Callable[[Scale], Budget], trains: bool
    ) -> Plan | None:
        """The one with the least error, if any meets the budget."""
        enough = _PHOTOGRAPHS_TO_UNDO * self.space.graph.model.card.outputs
        is_undone = trains and len(self._photographs) >= enough
        weight = _SCALE_WEIGHT_IF_UNDONE if is_undone else _SCALE_WEIGHT
        best: Plan | None = None
        for row in scales:
            for scale in row:
                budget, space = budget_at(scale), self.space_at(scale)
                if space.total(budget.cost, space.cheapest(budget.cost)) > budget.most:
                    continue
                error = weight * self._loss_at(scale)
                is_hopeless = best is not None and error >= best.error
                is_enough = space.total(budget.cost, Subnet()) <= budget.most
                if is_enough and not is_hopeless:
                    best = Plan(scale, Subnet(), error)
                if is_enough or is_hopeless:  # and any smaller scale can only lose more
                    if scale == row[0]:
                        return best
                    break
                subnet = allocate(self.survey, *budget)
                if (error := error + self.survey.error(subnet)) < (best.error if best else inf):
                    best = Plan(scale, subnet, error)
        return best
