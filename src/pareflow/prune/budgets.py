"""The plan that meets a budget of MACs, or of time."""

import math
from collections.abc import Callable
from functools import cache

from pareflow.errors import PareflowError
from pareflow.models.factored import Form
from pareflow.prune.allocation import typical_time
from pareflow.prune.planning import Budget, Plan, Planner
from pareflow.prune.scales import Scale, at_scale
from pareflow.prune.space import LayerCost, SearchSpace, Subnet

# Factors take longer per MAC than one whole layer. The budget pays for that, not the user.
_SURCHARGES: dict[Form, float] = {"rank": 1.03, "spatial": 1.03, "cp": 1.12}
_MERGING_SURCHARGE = 1.05  # on the whole network, for matching tokens and weighting attention


def for_macs(
    planner: Planner, scales: list[list[Scale]], share: float, whole: int, trains: bool
) -> Plan:
    """`share` is of `whole`, the original's MACs at its own size."""
    model = planner.space.graph.model

    @cache
    def budget_at(scale: Scale) -> Budget:
        space = planner.space_at(scale)
        merging = _MERGING_SURCHARGE if scale.kept_tokens < 1 else 1

        def work(name: str, subnet: Subnet) -> float:
            factoring = _SURCHARGES[space.graph.layers[name].form] if name in subnet.ranks else 1
            return space.macs(name, subnet) * factoring * merging

        untouched = at_scale(model, scale).cost().macs * merging - space.total(work, Subnet())
        return Budget(work, share * whole - untouched, typical_time(space))

    if plan := planner.plan(scales, budget_at, trains):
        return plan
    work, most, _ = budget_at(smallest := scales[-1][-1])
    space = planner.space_at(smallest)
    least = share + (space.total(work, space.cheapest(work)) - most) / whole
    hint = " With `size: auto`, it can be less." if len(scales) == 1 else ""
    raise PareflowError(
        f"{model.card.source} cannot be shrunk to {share:g} of its MACs. The smallest possible "
        f"budget is {math.ceil(1000 * least) / 1000:g}.{hint}"
    )


Measure = Callable[[SearchSpace], Callable[[SearchSpace], LayerCost] | None]


class TimeModel:
    """The time of any plan: its layers' kernels, and the rest, which goes with the positions.

    `measure` times the kernels at one size, if it can. At `scale`, the whole model takes `ms`.
    """

    def __init__(self, planner: Planner, scale: Scale, measure: Measure, ms: float) -> None:
        self._planner, self._scale = planner, scale
        # A smaller input leaves a kernel less efficient, so each size is timed.
        self._at_size = cache(lambda size: measure(planner.space_at(Scale(size))))
        self._rest = 0.0
        if self._at_size(scale.size):
            self._rest = max(ms - self._time(scale, Subnet()), 0)
        self._whole = self._time(scale, Subnet())

    def share(self, plan: Plan) -> float:
        return self._time(plan.scale, plan.subnet) / self._whole

    def budget(self, share: float, scale: Scale) -> Budget:
        return Budget(time := self._kernels(scale), share * self._whole - self._beside(scale), time)

    def _time(self, scale: Scale, subnet: Subnet) -> float:
        return self._planner.space_at(scale).total(self._kernels(scale), subnet) + self._beside(
            scale
        )

    def _kernels(self, scale: Scale) -> LayerCost:
        return (self._at_size(scale.size) or typical_time)(self._planner.space_at(scale))

    def _beside(self, scale: Scale) -> float:
        spaces = (self._planner.space_at(each) for each in (scale, self._scale))
        now, before = (space.total(space.macs, Subnet()) for space in spaces)
        return self._rest * now / before
