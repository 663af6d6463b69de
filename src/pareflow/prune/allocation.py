"""Choosing a subnet: which blocks go, which layers lose channels, and which are factored."""

import math
from collections.abc import Iterator
from operator import sub

from pareflow.prune.space import LayerCost, Product, SearchSpace, Subnet
from pareflow.prune.survey import Survey


def allocate(survey: Survey, cost: LayerCost, budget: float, time: LayerCost) -> Subnet:
    """Bring `cost` within `budget`, always by the move with the least error per `time` saved."""
    space, subnet = survey.space, Subnet()
    known: dict[tuple[object, ...], tuple[float, float]] = {}

    def work(layers: list[str], subnet: Subnet) -> tuple[float, float]:
        costs = times = 0.0
        for name in layers:
            if (key := space.choices(name, subnet)) not in known:
                known[key] = cost(name, subnet), time(name, subnet)
            costs, times = costs + known[key][0], times + known[key][1]
        return costs, times

    while True:
        excess = space.total(cost, subnet) - budget
        ranked = []
        for layers, moves in _moves(survey, subnet):
            before = work(layers, subnet)
            for moved, error in moves:
                saved, gained = map(sub, before, work(layers, moved))
                # A layer that has lost channels since it was factored may now be cheaper whole.
                if not (saved > 0 and (excess > 0 or error < 0)):
                    continue
                # What a move saves beyond the budget counts for nothing.
                useful = min(excess / saved, 1) if excess > 0 else 1
                price = error / (useful * (gained if gained > 0 else saved))
                ranked.append(((gained <= 0 < error, price), moved))
        if not ranked:
            return subnet if excess <= 0 else space.cheapest(cost)
        subnet = min(ranked, key=lambda move: move[0])[1]


_Move = tuple[Subnet, float]  # with the error that it adds


def _moves(survey: Survey, subnet: Subnet) -> Iterator[tuple[list[str], list[_Move]]]:
    """The subnets that differ in one choice, with the layers that the choice changes."""
    for name, errors in survey.rank_errors.items():
        now = errors[subnet.ranks[name]] if name in subnet.ranks else 0
        ranks = (None, 0.0), *errors.items()
        yield [name], [(subnet.factoring(name, rank), error - now) for rank, error in ranks]
    for family, errors in enumerate(survey.drop_errors):
        now = errors.get(dropped := subnet.dropped.get(family, 0), 0)
        moves = [(subnet.dropping(family, n), e - now) for n, e in errors.items() if n > dropped]
        yield survey.space.touched_by(family), moves
    for block, layers in survey.space.blocks.items():
        moved = survey.space.without_block(subnet, block)
        yield layers, [(moved, survey.error(moved) - survey.error(subnet))]


def typical_time(space: SearchSpace) -> LayerCost:
    """A host-independent guess at time, in MACs. It steers savings to where they will be felt."""

    def time(product: Product) -> float:
        positions = math.prod(product.size)
        loading_weights = 24 * product.macs / max(positions, 49)
        moving_activations = 8 * positions * (product.inputs + product.outputs)
        return product.macs + loading_weights + moving_activations

    return lambda name, subnet: sum(map(time, space.products(name, subnet)))
