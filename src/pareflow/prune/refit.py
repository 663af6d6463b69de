"""Refitting a shrunken network, one layer after another, to the original's activations.

Each layer is fitted from the shrunken network's own input, so it also corrects the errors before
it. A layer that feeds a sum aims at the original's sum, less the shrunken shortcut.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from pareflow.images.dataset import Dataset
from pareflow.models.classifier import Classifier
from pareflow.models.factored import Factored
from pareflow.progress import progress
from pareflow.prune.coupling import Coupling, Mask
from pareflow.prune.layer import Layer, as_kernel
from pareflow.prune.layer_graph import ForwardPass, LayerGraph
from pareflow.prune.regression import Factoring, Observations, Regression
from pareflow.prune.tracing import BATCH, Trace
from pareflow.prune.views import HELD_OUT_EVERY, batch_at

_ROWS_PER_UNKNOWN = 20
_MIN_ROWS = 20_000
_MAX_PATCH_VALUES = 2**28  # a gigabyte in float32
_CACHE_BYTES = 3 * 2**29


class Cuts(NamedTuple):
    channels: Mask
    blocks: tuple[str, ...] = ()
    factorings: Mapping[str, Factoring] = {}


@torch.no_grad()
def refit(
    original: LayerGraph, coupling: Coupling, cuts: Cuts, narrow: Classifier, views: Dataset
) -> None:
    """Factor and refit `narrow`, a copy of the original that has lost its channels and blocks."""
    # Until the end, a factored layer keeps its shape and holds the product of its factors.
    shrunken, factors = LayerGraph(Trace(narrow)), {}
    sampler, changed = _Sampler(original, shrunken, views), False
    for name in progress(original.layers, "refitting layers"):
        before, layer = original.layers[name], shrunken.layers.get(name)
        changed = changed or name in cuts.factorings or not layer or layer.inputs != before.inputs
        if changed and layer:
            kept = torch.as_tensor(~cuts.channels[coupling.tensors[before.weight_name][0]])
            if factoring := cuts.factorings.get(name):
                factoring = factoring._replace(importance=factoring.importance[kept][:, kept])
            if found := Regression(layer, *sampler.rows(before, layer, kept)).refit(factoring):
                factors[name] = found
    for name, weights in factors.items():
        form = cuts.factorings[name].form
        factored = Factored(narrow.module.get_submodule(name), form, len(weights[0]))
        for parameter, weight in zip(factored.weights(), weights, strict=True):
            parameter.data = as_kernel(weight, parameter.shape)
        factored.second.bias = cast(nn.Parameter, shrunken.layers[name].bias)
        narrow.module.set_submodule(name, factored.eval())


class _Sampler:
    """Draws rows for each layer in turn.

    Early layers have many positions and few weights, so they need few batches. Those wait where
    they stopped, as long as they fit in memory, and more join as the tensors get smaller.
    """

    def __init__(self, original: LayerGraph, shrunken: LayerGraph, views: Dataset) -> None:
        self._graphs, self._views = (original, shrunken), views
        self._paused: dict[int, list[ForwardPass]] = {}
        self._random = torch.Generator().manual_seed(views.seed)

    def rows(self, before: Layer, layer: Layer, kept: Tensor) -> list[Observations]:
        """The rows to fit, and those held out."""
        patch, each = layer.weight[0].numel(), layer.sampled_positions
        wanted = max(_ROWS_PER_UNKNOWN * patch, _MIN_ROWS)
        wanted = min(wanted, _MAX_PATCH_VALUES // (patch * layer.groups))
        count = min(math.ceil(wanted / (each * BATCH)), len(self._views) // BATCH)
        aside = torch.arange(count * BATCH) % HELD_OUT_EVERY == 0
        # Where each photograph's rows go, so that the held-out ones come last with no copying.
        starts = aside.byte().argsort(stable=True).argsort() * each
        places = (starts[:, None] + torch.arange(each)).view(count, -1)

        patches = torch.empty(layer.groups, places.numel(), patch, dtype=self._graphs[1].dtype)
        targets, floors = torch.zeros(2, *patches.shape[:2], layer.outputs // layer.groups)
        for batch, place in enumerate(places):
            rows = layer.sample_rows(self._random)
            passes = self._resume(batch)
            old, new = passes[0].after(before.end), passes[1].before(layer.node)
            target = before.responses(old[before.end], rows)[:, kept]
            if before.shortcut and layer.shortcut:
                floor = -layer.shortcut_responses(new, rows)
                target += before.shortcut_responses(old, rows)[:, kept] + floor
                floors[:, place] = floor.unflatten(1, (layer.groups, -1)).movedim(1, 0)
            targets[:, place] = target.unflatten(1, (layer.groups, -1)).movedim(1, 0)
            patches[:, place] = layer.patches(new[layer.source], rows).to(patches)
            self._pause(batch, passes)
        sides = [each * int((~aside).sum())]
        floored = floors.tensor_split(sides, 1) if layer.rectified else (None, None)
        parts = patches.tensor_split(sides, 1), targets.tensor_split(sides, 1), floored
        return [Observations.of(*side, each) for side in zip(*parts, strict=True)]

    def _resume(self, batch: int) -> list[ForwardPass]:
        if batch in self._paused:
            return self._paused.pop(batch)
        images = batch_at(self._views, batch * BATCH)
        return [ForwardPass(graph, images) for graph in self._graphs]

    def _pause(self, batch: int, passes: list[ForwardPass]) -> None:
        if sum(p.bytes for pair in (*self._paused.values(), passes) for p in pair) <= _CACHE_BYTES:
            self._paused[batch] = passes
