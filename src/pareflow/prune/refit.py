"""Refitting a shrunken network, one layer after another, to the original's activations.

Each layer is fitted from the shrunken network's own input, so it also corrects the errors before
it. A layer that feeds a sum aims at the original's sum, less the shrunken shortcut.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from pareflow.models.classifier import Classifier
from pareflow.models.factored import Factored
from pareflow.progress import progress
from pareflow.prune.batches import Batches
from pareflow.prune.coupling import Coupling
from pareflow.prune.layer import BATCH, Layer, as_kernel
from pareflow.prune.low_rank import Factors
from pareflow.prune.network import Network, Pass
from pareflow.prune.regression import Factoring, Regression, Rows
from pareflow.prune.space import Rank
from pareflow.prune.surgery import Mask, without_channels

_ROWS_PER_UNKNOWN = 20
_MIN_ROWS = 20_000
_MAX_PATCH_VALUES = 2**28  # a gigabyte
_CACHE_BYTES = 3 * 2**29


@torch.no_grad()
def refit(
    model: Classifier,
    original: Network,
    coupling: Coupling,
    removed: Mask,
    ranks: Mapping[str, Rank],
    importance: Mapping[str, Tensor],
    batches: Batches,
) -> Classifier:
    """A copy without the removed channels, factored as `ranks` says, and refitted."""
    narrow = replace(model, module=without_channels(model.module, coupling, removed))
    # Until the end, a factored layer keeps its shape and holds the product of its factors.
    shrunken = Network(narrow)
    sampler = _Sampler(original, shrunken, batches)
    factors: dict[str, Factors] = {}
    changed = False
    for name in progress(original.layers, "refitting layers"):
        before, layer = original.layers[name], shrunken.layers[name]
        changed = changed or name in ranks or layer.inputs != before.inputs
        if changed:
            kept = torch.from_numpy(~removed[coupling.tensors[before.weight_name][0]])
            factoring = None
            if name in ranks:
                factoring = Factoring(*ranks[name], layer.kernel, importance[name][kept][:, kept])
            if found := _refit_layer(layer, *sampler.rows(before, layer, kept), factoring):
                factors[name] = found
    for name, found in factors.items():
        _install(narrow.module, name, ranks[name], found)
    return narrow


def _refit_layer(
    layer: Layer, fitted: Rows, held: Rows, factoring: Factoring | None
) -> Factors | None:
    regression = Regression(fitted, held, layer.folded()[0], layer.has_offset)
    fit = regression.solve(factoring)
    variance = (fit.predict(held) - fit.mean).square().mean(1)
    layer.assign(fit.weight, fit.mean - regression.origin @ fit.weight.mT, fit.mean, variance)
    return fit.factors


def _install(module: nn.Module, name: str, rank: Rank, factors: Factors) -> None:
    layer = module.get_submodule(name)
    assert isinstance(layer, nn.Conv2d | nn.Linear)
    factored = Factored(layer, *rank)
    factored.first.weight.data = as_kernel(factors.first, factored.first.weight.shape)
    factored.second.weight.data = as_kernel(factors.second, factored.second.weight.shape)
    factored.second.bias = layer.bias
    module.set_submodule(name, factored.eval())


class _Sampler:
    """Draws rows for each layer in turn.

    Early layers have many positions and few weights, so they need few batches. Those wait where
    they stopped, as long as they fit in memory, and more join as the tensors get smaller.
    """

    def __init__(self, original: Network, shrunken: Network, batches: Batches) -> None:
        self._networks, self._batches = (original, shrunken), batches
        self._paused: dict[int, list[Pass]] = {}
        self._random = torch.Generator().manual_seed(batches.seed)

    def rows(self, before: Layer, layer: Layer, kept: Tensor) -> tuple[Rows, Rows]:
        """The rows to fit, and those held out."""
        patch, each = layer.weight[0].numel(), layer.sampled_positions
        wanted = max(_ROWS_PER_UNKNOWN * patch, _MIN_ROWS)
        wanted = min(wanted, _MAX_PATCH_VALUES // (patch * layer.groups))
        count = min(math.ceil(wanted / (each * BATCH)), len(self._batches))
        aside = torch.cat([self._batches.held_out(batch) for batch in range(count)])
        # Where each photograph's rows go, so that the held-out ones come last with no copying.
        starts = aside.byte().argsort(stable=True).argsort() * each
        places = (starts[:, None] + torch.arange(each)).view(count, -1)

        patches = torch.empty(layer.groups, places.numel(), patch)
        targets, floors = torch.zeros(2, *patches.shape[:2], layer.outputs // layer.groups)
        for batch, place in enumerate(places):
            rows = layer.sample_rows(self._random)
            passes = self._resume(batch)
            old, new = passes[0].after(before.end), passes[1].before(layer.node)
            target = before.responses(old[before.end], rows)[:, kept]
            if before.shortcut and layer.shortcut:
                floor = -layer.responses(new[layer.shortcut], rows)
                target += before.responses(old[before.shortcut], rows)[:, kept] + floor
                floors[:, place] = floor.unflatten(1, (layer.groups, -1)).movedim(1, 0)
            targets[:, place] = target.unflatten(1, (layer.groups, -1)).movedim(1, 0)
            patches[:, place] = layer.patches(new[layer.source], rows)
            self._pause(batch, passes)
        boundary = int((~aside).sum()) * each
        fitted, held = (
            Rows(
                patches[:, part],
                targets[:, part],
                floors[:, part] if layer.rectified else None,
                each,
            )
            for part in (slice(boundary), slice(boundary, None))
        )
        return fitted, held

    def _resume(self, batch: int) -> list[Pass]:
        if batch in self._paused:
            return self._paused.pop(batch)
        images = self._batches.images(batch)
        return [Pass(network, images) for network in self._networks]

    def _pause(self, batch: int, passes: list[Pass]) -> None:
        if sum(p.bytes for pair in (*self._paused.values(), passes) for p in pair) <= _CACHE_BYTES:
            self._paused[batch] = passes
