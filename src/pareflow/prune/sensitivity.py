"""How much each layer matters to the prediction, measured on the calibration photographs.

To second order, a change `δ` in a layer's output moves the prediction by a KL divergence of
`½ (g·δ)²`, where `g` is a gradient of the scores. One backward pass serves every layer at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pareflow.allocator import release_memory
from pareflow.images.dataset import Dataset
from pareflow.progress import progress
from pareflow.prune.layer import Layer
from pareflow.prune.layer_graph import ForwardPass, LayerGraph
from pareflow.prune.products import add_gram
from pareflow.prune.regression import add_covariance
from pareflow.prune.tracing import BATCH
from pareflow.prune.views import batch_at
from pareflow.tasks import TASKS

_MOMENT_VIEWS = 6 * BATCH
_MOST_DIVERGENCE_BATCHES = 12
# Directions that so few photographs did not show still count, as this share of the average one.
_FLOORS = (1e-3, 0.5)

_Seen = tuple[Layer, Tensor, Tensor, Tensor]


class Moments(NamedTuple):
    """A change `E` in the layer's weights costs about `trace(importance E covariance Eᵀ)`."""

    covariance: Tensor  # of its patches
    importance: Tensor  # outputs × outputs


@torch.no_grad()
def measure_sensitivity(graph: LayerGraph, views: Dataset) -> dict[str, float]:
    """The KL divergence if each of a layer's channels varied 10% more or less than it does."""
    divergences = defaultdict(list)
    for layer, _, output, gradient in _observe(graph, views.at_most(2 * BATCH), 0):
        divergences[layer.name].append(layer.effect(output, gradient).square().sum(1))
    return {name: float(torch.cat(each).mean() * 0.1**2 / 2) for name, each in divergences.items()}


def measure_moments(graph: LayerGraph, views: Dataset) -> dict[str, Moments]:
    """For every layer that is not grouped."""
    random = torch.Generator().manual_seed(views.seed)
    sums = {
        name: Moments(*(torch.zeros(n, n) for n in (layer.weight[0].numel(), layer.outputs)))
        for name, layer in graph.layers.items()
        if layer.groups == 1
    }
    for layer, source, _, gradient in _observe(graph, views.at_most(_MOMENT_VIEWS), 1):
        if layer.name in sums:
            rows = layer.sample_rows(random)
            patches, gradients = layer.patches(source, rows), layer.responses(gradient, rows)
            patches -= patches.mean(1, keepdim=True)
            covariance, importance = sums[layer.name]
            add_covariance(covariance[None], patches, layer.sampled_positions)
            add_gram(importance[None], gradients[None], layer.positions / len(rows))
    for moments in sums.values():
        for matrix, share in zip(moments, _FLOORS, strict=True):
            matrix.diagonal().add_(share * matrix.diag().mean() + 1e-12)
    return sums


def measure_divergences(
    graph: LayerGraph, views: Dataset, changes: Sequence[Mapping[str, Tensor]]
) -> list[float]:
    """The KL divergence from each of these changes to some layers' weights, made alone."""
    # From the far end, since a change fits best on the photographs that it was made from.
    count = BATCH * min(len(views) // BATCH // 3 + 1, _MOST_DIVERGENCE_BATCHES)
    last = views.subset(range(len(views))[-count:])
    shifts: list[dict[str, list[Tensor]]] = [defaultdict(list) for _ in changes]
    for layer, source, _, gradient in _observe(graph, last, 2):
        for change, shift in zip(changes, shifts, strict=True):
            if layer.name in change:
                with graph.precision():
                    moved = layer.apply(source, change[layer.name])
                shift[layer.name].append(layer.effect(moved, gradient).sum(1))
    totals = (torch.stack([torch.cat(each) for each in shift.values()]).sum(0) for shift in shifts)
    return [float(total.square().mean() / 2) for total in totals]


def _observe(graph: LayerGraph, views: Dataset, stream: int) -> Iterator[_Seen]:
    """For each batch, every layer with its input, its output and that output's gradient."""
    random = torch.Generator().manual_seed(3 * views.seed + stream)
    for start in progress(range(0, len(views), BATCH), "measuring sensitivity, in batches"):
        yield from _observe_batch(graph, batch_at(views, start), random)
    release_memory()


@torch.enable_grad()
def _observe_batch(graph: LayerGraph, images: Tensor, random: torch.Generator) -> Iterator[_Seen]:
    run, layers = ForwardPass(graph, images.requires_grad_()), graph.layers.values()
    sources, outputs = [], []
    for layer in layers:
        sources.append(run.before(layer.node)[layer.source].detach())
        outputs.append(run.after(layer.end)[layer.end])
    noise = torch.randn((scores := run.finish()).shape, generator=random, device="cpu")
    probe = TASKS[graph.model.card.task].fisher_probe(scores, noise.to(scores.device))
    gradients = torch.autograd.grad(probe, outputs, materialize_grads=True)
    return zip(layers, sources, map(Tensor.detach, outputs), gradients, strict=True)
