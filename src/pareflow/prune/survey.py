"""What each way of shrinking a network would cost in KL divergence from the original.

A layer's moments give a whole curve of errors at once, but take neighbouring positions as
independent, which understates some layers a hundredfold. So one point of each curve is measured,
and the curve is scaled to pass through it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pareflow.images.dataset import Dataset
from pareflow.progress import progress
from pareflow.prune.coupling import Channels
from pareflow.prune.covariances import kronecker_factors
from pareflow.prune.elimination import elimination_order, rows_of, unexplained
from pareflow.prune.layer import Layer
from pareflow.prune.low_rank import LowRank
from pareflow.prune.polyadic import Polyadic
from pareflow.prune.refit import Cuts
from pareflow.prune.regression import Factoring
from pareflow.prune.sensitivity import Moments, measure_divergences, measure_moments
from pareflow.prune.space import SearchSpace, Subnet

_CP_WORTH = 1.33  # `spatial` needs this many times the MACs to lose as little


class Survey:
    """The error of each block's loss, and of every rank and every width that a layer may have."""

    @torch.no_grad()
    def __init__(self, space: SearchSpace, views: Dataset) -> None:
        self.space, moments = space, measure_moments(space.graph, views)
        factorable = [name for name, ranks in space.ranks.items() if ranks]
        curves = [
            _rank_curve(space.graph.layers[name], space.ranks[name], moments[name])
            for name in progress(factorable, "weighing ranks")
        ]
        self._orders = []  # for each family, the first to go first
        for family in progress(range(len(space.families)), "weighing channels"):
            order, curve = _drop_curve(space, family, moments)
            self._orders.append(order)
            curves.append(curve)
        self._importance = {name: each.importance for name, each in moments.items()}
        del moments
        changes = [curve.change for curve in curves]
        changes += [_silencing(space, block) for block in space.blocks]
        measured = measure_divergences(space.graph, views, changes)
        errors = list(map(_Curve.through, curves, measured))
        self.rank_errors = dict(zip(factorable, errors, strict=False))
        self.drop_errors = errors[len(factorable) :]
        self.block_errors = dict(zip(space.blocks, measured[len(curves) :], strict=True))

    def error(self, subnet: Subnet) -> float:
        return (
            sum(self.rank_errors[name][rank] for name, rank in subnet.ranks.items())
            + sum(self.drop_errors[family][count] for family, count in subnet.dropped.items())
            + sum(self.block_errors[block] for block in subnet.blocks)
        )

    def cuts(self, subnet: Subnet) -> Cuts:
        layers, ranks = self.space.graph.layers, subnet.ranks.items()
        return Cuts(
            self.space.coupling.mask(self._orders[f][:n] for f, n in subnet.dropped.items()),
            subnet.blocks,
            {name: Factoring(layers[name].form, r, self._importance[name]) for name, r in ranks},
        )


class _Curve(NamedTuple):
    errors: dict[int, float]
    change: dict[str, Tensor]  # to some layers' weights
    predicted: float  # the error of that change

    def through(self, measured: float) -> dict[int, float]:
        scale = measured / max(self.predicted, 1e-30)
        return {choice: error * scale for choice, error in self.errors.items()}


def _silencing(space: SearchSpace, block: str) -> dict[str, Tensor]:
    layers = (space.graph.layers[name] for name in space.blocks[block])
    return {layer.name: -layer.folded()[0].flatten(0, 1) for layer in layers if layer.shortcut}


def _rank_curve(layer: Layer, ranks: list[int], moments: Moments) -> _Curve:
    (weight,), _ = layer.folded()
    low_rank = LowRank("spatial" if layer.form == "cp" else layer.form, layer.kernel, *moments)
    filters, gains = low_rank.spectrum(weight)
    beyond, middle = gains.flip(0).cumsum(0).flip(0), ranks[len(ranks) // 2]
    if layer.form == "cp":  # it has no spectrum, and its curve has much the shape of this one
        worth = _CP_WORTH / math.sqrt(math.prod(layer.kernel))
        beyond = beyond[(torch.arange(ranks[-1] + 1) * worth).long().clamp(max=len(beyond) - 1)]
        polyadic = Polyadic(layer.kernel, *moments)
        approximation = polyadic.product(polyadic.fit(weight, middle))
    else:
        approximation = low_rank.product(low_rank.complete(filters[:middle], weight))
    errors = {rank: float(beyond[rank]) for rank in ranks}
    return _Curve(errors, {layer.name: approximation - weight}, errors[middle])


def _drop_curve(
    space: SearchSpace, family: int, moments: dict[str, Moments]
) -> tuple[Channels, _Curve]:
    channels, drops = space.families[family], space.drops[family]
    readers = {}
    for name in space.touched_by(family):
        layer = space.graph.layers[name]
        inputs = space.coupling.tensors[layer.weight_name][1]
        if channels[0] in inputs:
            columns = torch.as_tensor(np.nonzero(channels[:, None] == inputs)[1])
            weight = layer.folded()[0].view(layer.outputs, -1, layer.inputs)
            readers[name] = weight, columns, _reader(weight, columns, moments[name])
    unit = len(columns) // len(channels)
    order, errors = elimination_order([each for *_, each in readers.values()], drops[-1], unit)

    tried = drops[len(drops) // 3]
    gone = rows_of(order[:tried], unit)
    change = {}
    for name, (weight, columns, reader) in readers.items():
        lost = torch.zeros_like(weight)
        lost[..., columns] = weight[..., columns[gone]] @ unexplained(reader.covariance, gone)
        change[name] = -lost.flatten(1)
    by_count = {count: float(errors[count - 1]) for count in drops}
    return channels[order.tolist()], _Curve(by_count, change, float(errors[tried - 1]))


def _reader(weight: Tensor, columns: Tensor, moments: Moments) -> Moments:
    """`weight` is outputs × taps × channels. Taps are taken to differ only by a correlation."""
    overlap, covariance = kronecker_factors(moments.covariance, weight.shape[1])
    weight = weight[..., columns]
    weighted = (moments.importance @ weight.flatten(1)).view_as(weight)
    return Moments(
        covariance[columns][:, columns],
        weight.flatten(0, 1).T @ (overlap @ weighted).flatten(0, 1),
    )
