"""How much each layer matters to the prediction, measured on the calibration photographs.

To second order, a change `δ` in a layer's output moves the prediction by a KL divergence of
`½ (g·δ)²`, where `g` is a gradient of the scores. One backward pass serves every layer at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pareflow.progress import progress
from pareflow.prune.batches import Batches
from pareflow.prune.layer import Layer
from pareflow.prune.network import Network, Pass
from pareflow.prune.products import add_gram
from pareflow.prune.regression import add_covariance

_MOMENT_BATCHES = 6
_MOST_DIVERGENCE_BATCHES = 12
# Directions that so few photographs did not show still count, as this share of the average one.
_FLOORS = (1e-3, 0.5)


class Moments(NamedTuple):
    """A change `E` in the layer's weights costs about `trace(importance E covariance Eᵀ)`."""

    covariance: Tensor  # of its patches
    importance: Tensor  # outputs × outputs


class _Observation(NamedTuple):
    layer: Layer
    source: Tensor
    output: Tensor
    gradient: Tensor


@torch.no_grad()
def measure_sensitivity(network: Network, batches: Batches) -> dict[str, float]:
    """The KL divergence if each of a layer's channels varied 10% more or less than it does."""
    divergences = defaultdict(list)
    for layer, _, output, gradient in _observe(network, batches, range(len(batches))[:2], 0):
        divergences[layer.name].append(layer.effect(output, gradient).square().sum(1))
    return {name: float(torch.cat(each).mean() * 0.1**2 / 2) for name, each in divergences.items()}


def measure_moments(network: Network, batches: Batches) -> dict[str, Moments]:
    """For every layer that is not grouped."""
    random = torch.Generator().manual_seed(batches.seed)
    numbers = range(len(batches))[:_MOMENT_BATCHES]
    sums: dict[str, Moments] = {}
    for layer, source, _, gradient in _observe(network, batches, numbers, 1):
        if layer.groups == 1:
            rows = layer.sample_rows(random)
            patches, gradients = layer.patches(source, rows), layer.responses(gradient, rows)
            patches -= patches.mean(1, keepdim=True)
            if layer.name not in sums:
                sizes = (patches.shape[-1], layer.outputs)
                sums[layer.name] = Moments(*(torch.zeros(size, size) for size in sizes))
            covariance, importance = sums[layer.name]
            add_covariance(covariance[None], patches, layer.sampled_positions)
            add_gram(importance[None], gradients[None], layer.positions / len(rows))
    for moments in sums.values():
        for matrix, share in zip(moments, _FLOORS, strict=True):
            matrix.diagonal().add_(share * matrix.diag().mean() + 1e-12)
    return sums


def measure_divergences(
    network: Network, batches: Batches, changes: Sequence[Mapping[str, Tensor]]
) -> list[float]:
    """The KL divergence from each of these changes to some layers' weights, made alone."""
    # From the far end, since a change fits best on the photographs that it was made from.
    numbers = range(len(batches))[-min(len(batches) // 3 + 1, _MOST_DIVERGENCE_BATCHES) :]
    shifts: list[dict[str, list[Tensor]]] = [defaultdict(list) for _ in changes]
    for layer, source, _, gradient in _observe(network, batches, numbers, 2):
        for change, shift in zip(changes, shifts, strict=True):
            if layer.name in change:
                moved = layer.apply(source, change[layer.name])
                shift[layer.name].append(layer.effect(moved, gradient).sum(1))
    totals = (torch.stack([torch.cat(each) for each in shift.values()]).sum(0) for shift in shifts)
    return [float(total.square().mean() / 2) for total in totals]


def _observe(
    network: Network, batches: Batches, numbers: range, stream: int
) -> Iterator[_Observation]:
    random = torch.Generator().manual_seed(3 * batches.seed + stream)
    layers = list(network.layers.values())
    for batch in progress(numbers, "measuring sensitivity, in batches"):
        with torch.enable_grad():
            run = Pass(network, batches.images(batch).requires_grad_())
            sources, outputs = [], []
            for layer in layers:
                sources.append(run.before(layer.node)[layer.source].detach())
                outputs.append(run.after(layer.end)[layer.end])
            noise = torch.randn((scores := run.finish()).shape, generator=random)
            probe = network.task.fisher_probe(scores, noise)
            gradients = torch.autograd.grad(probe, outputs, materialize_grads=True)
        yield from map(_Observation, layers, sources, [y.detach() for y in outputs], gradients)
