"""The plan that meets a budget of MACs."""

import math
from functools import cache

from pareflow.errors import PareflowError
from pareflow.models.factored import Form
from pareflow.prune.allocation import typical_time
from pareflow.prune.planning import Budget, Plan, Planner
from pareflow.prune.scales import Scale, at_scale
from pareflow.prune.space import Subnet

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
