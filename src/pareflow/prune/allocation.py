"""Choosing a subnet: which layers lose channels, which are factored, and which are left alone."""

import math
from collections.abc import Iterator

from pareflow.prune.space import LayerCost, Product, SearchSpace, Subnet
from pareflow.prune.survey import Survey


def allocate(survey: Survey, cost: LayerCost, budget: float, time: LayerCost) -> Subnet:
    """Bring `cost` within `budget`, always by the move with the least error per `time` saved."""
    space, subnet = survey.space, Subnet()
    while True:
        excess = space.total(cost, subnet) - budget
        ranked = []
        for moved, layers, error in _moves(survey, subnet):
            saved = sum(cost(name, subnet) - cost(name, moved) for name in layers)
            # A layer that has lost channels since it was factored may now be cheaper whole.
            if saved > 0 and (excess > 0 or len(moved.ranks) < len(subnet.ranks)):
                gained = sum(time(name, subnet) - time(name, moved) for name in layers)
                # What a move saves beyond the budget counts for nothing.
                useful = min(excess / saved, 1) if excess > 0 else 1
                price = error / (useful * (gained if gained > 0 else saved))
                ranked.append(((gained <= 0 < error, price), moved))
        if not ranked:
            return subnet if excess <= 0 else space.cheapest(cost)
        subnet = min(ranked, key=lambda move: move[0])[1]


def _moves(survey: Survey, subnet: Subnet) -> Iterator[tuple[Subnet, list[str], float]]:
    """Each subnet that differs in one choice, the layers that it changes, and the error it adds."""
    for name, errors in survey.rank_errors.items():
        now = errors[subnet.ranks[name]] if name in subnet.ranks else 0
        for rank, error in ((None, 0.0), *errors.items()):
            yield subnet.factoring(name, rank), [name], error - now
    for family, drop_errors in enumerate(survey.drop_errors):
        dropped, layers = subnet.dropped.get(family, 0), survey.space.touched_by(family)
        for count, error in drop_errors.items():
            if count > dropped:
                yield subnet.dropping(family, count), layers, error - drop_errors.get(dropped, 0)


def typical_time(space: SearchSpace) -> LayerCost:
    """A host-independent guess at time, in MACs. It steers savings to where they will be felt."""

    def time(product: Product) -> float:
        positions = math.prod(product.size)
        loading_weights = 24 * product.macs / max(positions, 49)
        moving_activations = 8 * positions * (product.inputs + product.outputs)
        return product.macs + loading_weights + moving_activations

    return lambda name, subnet: sum(map(time, space.products(name, subnet)))
