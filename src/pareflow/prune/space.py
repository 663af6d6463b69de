"""Every way in which a network could be made smaller, and the work that each would leave."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import Channels, Coupling, by_place
from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.surgery import removable
from pareflow.prune.tracing import shape_of

# A second operator costs time of its own, which a smaller saving does not repay.
_MOST_KEPT_BY_FACTORS = 0.8


class Product(NamedTuple):
    """The work of one operator, for one photograph."""

    inputs: int
    outputs: int
    groups: int
    kernel: tuple[int, ...]
    size: tuple[int, ...]  # of its output

    @property
    def macs(self) -> int:
        return self.inputs // self.groups * self.outputs * math.prod((*self.kernel, *self.size))


@dataclass(frozen=True)
class Subnet:
    dropped: Mapping[int, int] = field(default_factory=dict)  # how many channels, by family
    ranks: Mapping[str, int] = field(default_factory=dict)

    def dropping(self, family: int, count: int) -> Self:
        return replace(self, dropped={**self.dropped, family: count})

    def factoring(self, name: str, rank: int | None) -> Self:
        others = {other: value for other, value in self.ranks.items() if other != name}
        return replace(self, ranks=others | {name: rank} if rank else others)


LayerCost = Callable[[str, Subnet], float]


class SearchSpace:
    """A family is a set of channels that the same layers write and read."""

    def __init__(self, graph: LayerGraph, coupling: Coupling, config: PruneConfig) -> None:
        self.graph, self.coupling, least = graph, coupling, config.min_channels
        families = [f for f in _families(graph, coupling) if _drops(len(f), least)]
        trial = coupling.mask(family[: _drops(len(family), least)[0]] for family in families)
        free = removable(graph.model, coupling, trial)
        self.families = [family for family in families if free[family[0]]]
        self.drops = [_drops(len(family), least) for family in self.families]
        self.ranks: dict[str, list[int]] = {}
        # For each layer, how many of its inputs and outputs go with one channel of each family.
        self._losses: dict[str, dict[int, tuple[int, int]]] = {}
        for name, layer in graph.layers.items():
            outputs, inputs = coupling.tensors[layer.weight_name][:2]
            losses = {
                index: (int(np.sum(inputs == family[0])), int(np.sum(outputs == family[0])))
                for index, family in enumerate(self.families)
            }
            self._losses[name] = {index: loss for index, loss in losses.items() if any(loss)}
            most = _MOST_KEPT_BY_FACTORS * self.macs(name, Subnet())
            step = _step(layer.outputs)
            ranks = [r for r in range(step, layer.outputs * layer.kernel[1], step) if r >= least]
            ranks = ranks if config.factor and layer.factorable else []
            self.ranks[name] = [
                r for r in ranks if self.macs(name, Subnet(ranks={name: r})) <= most
            ]

    def touched_by(self, family: int) -> list[str]:
        return [name for name, losses in self._losses.items() if family in losses]

    def is_stuck(self, name: str) -> bool:
        return not (self.ranks.get(name) or self._losses.get(name))

    def products(self, name: str, subnet: Subnet) -> list[Product]:
        layer = self.graph.layers[name]
        inputs, outputs, groups = layer.inputs, layer.outputs, layer.groups
        for family, (input_loss, output_loss) in self._losses[name].items():
            inputs -= input_loss * subnet.dropped.get(family, 0)
            outputs -= output_loss * subnet.dropped.get(family, 0)
        if groups > 1:  # in a family only if it is depthwise, where inputs follow outputs
            inputs, groups = (whole * outputs // layer.outputs for whole in (inputs, groups))
        size, rank = layer.size, subnet.ranks.get(name)
        if rank is None:
            return [Product(inputs, outputs, groups, layer.kernel, size)]
        if layer.form == "rank":
            return [
                Product(inputs, rank, 1, layer.kernel, size),
                Product(rank, outputs, 1, (1, 1), size),
            ]
        return [
            Product(inputs, rank, 1, (layer.kernel[0], 1), (size[0], shape_of(layer.source)[-1])),
            Product(rank, outputs, 1, (1, layer.kernel[1]), size),
        ]

    def macs(self, name: str, subnet: Subnet) -> int:
        return sum(product.macs for product in self.products(name, subnet))

    def total(self, cost: LayerCost, subnet: Subnet) -> float:
        return sum(cost(name, subnet) for name in self.graph.layers)

    def cheapest(self, cost: LayerCost) -> Subnet:
        subnet = Subnet({family: drops[-1] for family, drops in enumerate(self.drops)})
        for name, ranks in self.ranks.items():
            choices = [subnet.factoring(name, rank) for rank in (None, *ranks)]
            subnet = choices[int(np.argmin([cost(name, choice) for choice in choices]))]
        return subnet


def _step(width: int) -> int:
    """Widths that are multiples of this fill vector registers and tensor cores."""
    return 16 if width >= 48 else 8 if width >= 24 else 4 if width >= 12 else 1


def _drops(width: int, min_channels: int) -> list[int]:
    """How many of a family's channels may go, fewest first. An eighth always stays."""
    kept = range(_step(width), width, _step(width))
    return [width - size for size in reversed(kept) if size >= max(min_channels, width / 8)]


def _families(graph: LayerGraph, coupling: Coupling) -> list[Channels]:
    """Only those whose loss can be measured, and made up for by refitting."""
    refitted = {layer.weight_name for layer in graph.layers.values()}
    axes = [(weight, axis) for weight in coupling.filters for axis in (0, 1)]
    grouped = coupling.mask(groups.ravel() for groups in coupling.even_groups)
    free = (each[~grouped[each]] for each in (coupling.tensors[w][axis] for w, axis in axes))
    families = []
    for places, channels in by_place(free).items():
        writers, readers = ([axes[n][0] for n in places if axes[n][1] == axis] for axis in (0, 1))
        # A channel that is read many times over has been flattened into a linear layer.
        flattened = len(set(readers)) < len(readers)
        if writers and readers and not flattened and refitted.issuperset(writers + readers):
            families.append(channels)
    return families
