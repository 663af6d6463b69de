"""Every way in which a network could be made smaller, and the work that each would leave."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from pareflow.models.classifier import Classifier
from pareflow.models.factored import Form
from pareflow.prune.coupling import FIXED, Channels, Coupling
from pareflow.prune.layer import Layer
from pareflow.prune.network import Network
from pareflow.prune.surgery import Mask, removable
from pareflow.prune.tracing import shape_of

# A second operator costs time of its own, which a smaller saving does not repay.
_MOST_KEPT_BY_FACTORS = 0.8


class Rank(NamedTuple):
    form: Form
    rank: int


class Product(NamedTuple):
    """The work of one operator, for one photograph."""

    inputs: int
    outputs: int
    groups: int
    kernel: tuple[int, int]
    size: tuple[int, int]  # of its output

    @property
    def macs(self) -> int:
        return self.inputs // self.groups * self.outputs * math.prod((*self.kernel, *self.size))


@dataclass(frozen=True)
class Plan:
    dropped: Mapping[int, int] = field(default_factory=dict)  # how many channels, by family
    ranks: Mapping[str, Rank] = field(default_factory=dict)

    def dropping(self, family: int, count: int) -> Self:
        return replace(self, dropped={**self.dropped, family: count})

    def factoring(self, name: str, rank: Rank | None) -> Self:
        others = {other: value for other, value in self.ranks.items() if other != name}
        return replace(self, ranks=others | {name: rank} if rank else others)


LayerCost = Callable[[str, Plan], float]


class Space:
    """A family is a set of channels that the same layers write and read."""

    def __init__(
        self,
        model: Classifier,
        network: Network,
        coupling: Coupling,
        min_channels: int,
        factor: bool,
    ) -> None:
        self.network, self.coupling = network, coupling
        families = [f for f in _families(network, coupling) if _drops(len(f), min_channels)]
        trial = self.mask([family[: _drops(len(family), min_channels)[0]] for family in families])
        free = removable(model, coupling, trial)
        self.families = [family for family in families if free[family[0]]]
        self.drops = [_drops(len(family), min_channels) for family in self.families]
        self.ranks: dict[str, list[Rank]] = {}
        # For each layer, how many of its inputs and outputs go with one channel of each family.
        self._losses: dict[str, dict[int, tuple[int, int]]] = {}
        for name, layer in network.layers.items():
            outputs, inputs = coupling.tensors[layer.weight_name][:2]
            losses = {
                index: (int(np.sum(inputs == family[0])), int(np.sum(outputs == family[0])))
                for index, family in enumerate(self.families)
            }
            self._losses[name] = {index: loss for index, loss in losses.items() if any(loss)}
            most = _MOST_KEPT_BY_FACTORS * self.macs(name, Plan())
            step = _step(layer.outputs)
            sizes = range(step, layer.outputs * layer.kernel[1], step) if factor else ()
            ranks = [
                Rank(layer.form, size) for size in sizes if layer.form and size >= min_channels
            ]
            self.ranks[name] = [r for r in ranks if self.macs(name, Plan(ranks={name: r})) <= most]

    def touched_by(self, family: int) -> list[str]:
        return [name for name, losses in self._losses.items() if family in losses]

    def can_shrink(self, name: str) -> bool:
        return bool(self.ranks.get(name) or self._losses.get(name))

    def products(self, name: str, plan: Plan) -> list[Product]:
        layer = self.network.layers[name]
        inputs, outputs, groups = layer.inputs, layer.outputs, layer.groups
        for family, (input_loss, output_loss) in self._losses[name].items():
            inputs -= input_loss * plan.dropped.get(family, 0)
            outputs -= output_loss * plan.dropped.get(family, 0)
        if groups > 1:  # in a family only if it is depthwise, where inputs follow outputs
            inputs, groups = (whole * outputs // layer.outputs for whole in (inputs, groups))
        size = _size(layer)
        if name not in plan.ranks:
            return [Product(inputs, outputs, groups, layer.kernel, size)]
        form, rank = plan.ranks[name]
        if form == "rank":
            return [
                Product(inputs, rank, 1, layer.kernel, size),
                Product(rank, outputs, 1, (1, 1), size),
            ]
        return [
            Product(inputs, rank, 1, (layer.kernel[0], 1), (size[0], shape_of(layer.source)[-1])),
            Product(rank, outputs, 1, (1, layer.kernel[1]), size),
        ]

    def macs(self, name: str, plan: Plan) -> int:
        return sum(product.macs for product in self.products(name, plan))

    def total(self, cost: LayerCost, plan: Plan) -> float:
        return sum(cost(name, plan) for name in self.network.layers)

    def cheapest(self, cost: LayerCost) -> Plan:
        plan = Plan({family: drops[-1] for family, drops in enumerate(self.drops)})
        for name, ranks in self.ranks.items():
            choices = [plan.factoring(name, rank) for rank in (None, *ranks)]
            plan = choices[int(np.argmin([cost(name, choice) for choice in choices]))]
        return plan

    def mask(self, channel_sets: list[Channels]) -> Mask:
        removed = np.zeros(self.coupling.count, bool)
        for channels in channel_sets:
            removed[channels] = True
        return removed


def _step(width: int) -> int:
    """Widths that are multiples of this fill vector registers and tensor cores."""
    return 16 if width >= 48 else 8 if width >= 24 else 4 if width >= 12 else 1


def _drops(width: int, min_channels: int) -> list[int]:
    """How many of a family's channels may go, fewest first. An eighth always stays."""
    kept = range(_step(width), width, _step(width))
    return [width - size for size in reversed(kept) if size >= max(min_channels, width / 8)]


def _size(layer: Layer) -> tuple[int, int]:
    shape = shape_of(layer.node)
    return (shape[2], shape[3]) if layer.weight.ndim == 4 else (1, layer.positions)


def _families(network: Network, coupling: Coupling) -> list[Channels]:
    """Only those whose loss can be measured, and made up for by refitting."""
    refitted = {layer.weight_name for layer in network.layers.values()}
    barred = {FIXED, *(c for groups in coupling.even_groups for c in groups.ravel().tolist())}
    places: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for weight in coupling.filters:
        for axis, channels in enumerate(coupling.tensors[weight][:2]):
            values, counts = np.unique(channels, return_counts=True)
            # A channel that is read many times over has been flattened into a linear layer.
            barred.update(values[(weight not in refitted) | ((axis == 1) & (counts > 1))].tolist())
            for channel in channels.tolist():
                places[channel].append((weight, axis))
    families = defaultdict(list)
    for channel, place in places.items():
        if channel not in barred and {axis for _, axis in place} == {0, 1}:
            families[tuple(place)].append(channel)
    return [np.array(family) for family in families.values()]
