"""Every way in which a network could be made smaller, and the work that each would leave."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from pareflow.models.classifier import Classifier
from pareflow.prune.blocks import residual_blocks
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import Channels, Coupling, by_place
from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.surgery import removable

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
    blocks: tuple[str, ...] = ()  # those that are dropped

    def dropping(self, family: int, count: int) -> "Subnet":
        return Subnet({**self.dropped, family: count}, self.ranks, self.blocks)

    def factoring(self, name: str, rank: int | None) -> "Subnet":
        ranks = dict(self.ranks)
        ranks.pop(name, None)
        return Subnet(self.dropped, ranks | {name: rank} if rank else ranks, self.blocks)


LayerCost = Callable[[str, Subnet], float]


class SearchSpace:
    """A family is a set of channels that the same layers write and read."""

    def __init__(self, graph: LayerGraph, coupling: Coupling, config: PruneConfig) -> None:
        self.graph, self.coupling, least = graph, coupling, config.min_channels
        drops = [(f, _drops(len(f), unit, least)) for f, unit in _families(graph, coupling)]
        trial = coupling.mask(family[: counts[0]] for family, counts in drops if counts)
        free = removable(graph.model, coupling, trial)
        self.families = [family for family, _ in drops if free[family[0]]]
        self.drops = [counts for family, counts in drops if free[family[0]]]
        self.blocks = residual_blocks(graph) if config.drop_blocks else {}
        self._block_of = {name: block for block, names in self.blocks.items() for name in names}
        self._grids = {name: layer.grid for name, layer in graph.layers.items()}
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
            step = _step(layer.outputs) * (2 if layer.form == "cp" else 1)
            full = layer.outputs * math.prod(layer.kernel)
            ranks = [r for r in range(step, full, step) if r >= least]
            ranks = ranks if config.factor and layer.factorable else []
            self.ranks[name] = [
                r for r in ranks if self.macs(name, Subnet(ranks={name: r})) <= most
            ]
        self._touched = [
            [name for name, losses in self._losses.items() if family in losses]
            for family in range(len(self.families))
        ]

    def at(self, scaled: Classifier) -> Self:
        """The same choices, with the work that they leave at another scale."""
        space = copy(self)
        space._grids = self.graph.grids_in(scaled)
        return space

    def without_block(self, subnet: Subnet, block: str) -> Subnet:
        """The choices within it lapse."""
        inside = set(self.blocks[block])
        return Subnet(
            {f: n for f, n in subnet.dropped.items() if not inside.issuperset(self.touched_by(f))},
            {name: rank for name, rank in subnet.ranks.items() if name not in inside},
            (*subnet.blocks, block),
        )

    def touched_by(self, family: int) -> list[str]:
        return self._touched[family]

    def is_stuck(self, name: str) -> bool:
        return not (self.ranks.get(name) or self._losses.get(name) or name in self._block_of)

    def choices(self, name: str, subnet: Subnet) -> tuple[object, ...]:
        """All of the subnet that this layer's work depends on."""
        is_dropped = self._block_of.get(name) in subnet.blocks
        return (
            name,
            is_dropped,
            subnet.ranks.get(name),
            *map(subnet.dropped.get, self._losses[name]),
        )

    def products(self, name: str, subnet: Subnet) -> list[Product]:
        if self._block_of.get(name) in subnet.blocks:
            return []
        layer = self.graph.layers[name]
        inputs, outputs, groups = layer.inputs, layer.outputs, layer.groups
        for family, (input_loss, output_loss) in self._losses[name].items():
            inputs -= input_loss * subnet.dropped.get(family, 0)
            outputs -= output_loss * subnet.dropped.get(family, 0)
        if groups > 1:  # it loses whole groups
            inputs, groups = (whole * outputs // layer.outputs for whole in (inputs, groups))
        (size, input_size), rank = self._grids[name], subnet.ranks.get(name)
        if rank is None:
            return [Product(inputs, outputs, groups, layer.kernel, size)]
        if layer.form == "rank":
            return [
                Product(inputs, rank, 1, layer.kernel, size),
                Product(rank, outputs, 1, (1, 1), size),
            ]
        if layer.form == "cp":
            return [
                Product(inputs, rank, 1, (1, 1), input_size),
                Product(rank, rank, rank, layer.kernel, size),
                Product(rank, outputs, 1, (1, 1), size),
            ]
        return [
            Product(inputs, rank, 1, (layer.kernel[0], 1), (size[0], input_size[1])),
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
        for block in self.blocks:
            subnet = self.without_block(subnet, block)
        return subnet


def _step(width: int) -> int:
    """Widths that are multiples of this fill vector registers and tensor cores."""
    return 16 if width >= 48 else 8 if width >= 24 else 4 if width >= 12 else 1


def _drops(width: int, unit: int, min_channels: int) -> list[int]:
    """How many of a family's channels may go, fewest first. An eighth always stays."""
    step = math.ceil(_step(width * unit) / unit)
    least = max(min_channels / unit, width / 8)
    return [width - kept for kept in reversed(range(step, width, step)) if kept >= least]


def _families(graph: LayerGraph, coupling: Coupling) -> list[tuple[Channels, int]]:
    """Those whose loss can be measured, and made up for by refitting, each with its unit.

    That is how many inputs of a layer one channel is: more than one for a head, a group, or a
    channel that has been flattened.
    """
    refitted = {layer.weight_name for layer in graph.layers.values()}
    axes = [(weight, axis) for weight in coupling.filters for axis in (0, 1)]
    grouped = coupling.mask(groups.ravel() for groups in coupling.even_groups)
    free = (each[~grouped[each]] for each in (coupling.tensors[w][axis] for w, axis in axes))
    families = []
    for places, channels in by_place(free).items():
        writers, readers = ([axes[n][0] for n in places if axes[n][1] == axis] for axis in (0, 1))
        units = set(Counter(readers).values())
        if writers and len(units) == 1 and refitted.issuperset(writers + readers):
            families.append((channels, units.pop()))
    return families
