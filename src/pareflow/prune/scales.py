"""Running every layer at fewer positions: a smaller input, and a transformer's tokens merged."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import as_pair
from pareflow.models.classifier import Classifier
from pareflow.models.resizing import resized
from pareflow.models.token_merging import kept_tokens, merge_tokens, transformers_in
from pareflow.prune.config import VariantConfig
from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.tracing import BATCH
from pareflow.tasks import TASKS

_MOST_SIZES = 14
_VIEWS = 96
_KEPT_TOKENS = (1, 0.9, 0.82, 0.76, 0.72, 0.68, 0.62, 0.56, 0.5)


class Scale(NamedTuple):
    size: tuple[int, int]
    kept_tokens: float = 1  # at each merge

    def __str__(self) -> str:
        merged = f", keeping {self.kept_tokens:.0%} of the tokens at each merge"
        return f"{self.size[0]}×{self.size[1]}{merged if self.kept_tokens < 1 else ''}"


def scale_of(model: Classifier) -> Scale:
    return Scale(model.card.preprocessing.crop, kept_tokens(model.module))


def at_scale(model: Classifier, scale: Scale) -> Classifier:
    model = resized(model, scale.size)
    if scale.kept_tokens != kept_tokens(model.module):
        model = model.copy()
        merge_tokens(model.module, scale.kept_tokens)
    return model


def allowed_scales(graph: LayerGraph, config: VariantConfig) -> list[list[Scale]]:
    """A row for each size, and in it a scale for each share of tokens. The mildest come first."""
    own = graph.model.card.preprocessing.crop
    sizes = _sizes(graph) if config.size == "auto" else [as_pair(config.size or own)]
    merges = config.merge_tokens and transformers_in(graph.model.module)
    return [[Scale(size, kept) for kept in (_KEPT_TOKENS if merges else [1])] for size in sizes]


def _sizes(graph: LayerGraph) -> list[tuple[int, int]]:
    """Multiples of the network's stride. Any other size moves its borders, and loses far more."""
    own, grids = graph.model.card.preprocessing.crop, (each.grid for each in graph.layers.values())
    sides = [max(grid.size) for grid in grids if min(grid.size) > 1]
    stride = 2 ** round(math.log2(max(own) / min(sides, default=max(own))))
    step = stride * math.ceil(max(own) / stride / _MOST_SIZES)
    sizes = [own]
    for longer in range((max(own) - 1) // step * step, step, -step):
        height, width = (max(round(side * longer / max(own) / stride), 1) * stride for side in own)
        with suppress(PareflowError):  # a network may take only its own size
            sizes.append(resized(graph.model, (height, width)).card.preprocessing.crop)
    return sizes


def distillation_losses(model: Classifier, photographs: Crops) -> Callable[[Scale], float]:
    """Gives the loss of the model at a scale, with itself as the teacher."""

    @cache
    @torch.no_grad()
    def outputs(scale: Scale) -> torch.Tensor:
        scaled = at_scale(model, scale)
        batches = photographs.at(scaled.card.preprocessing).fit.at_most(_VIEWS).batches(BATCH)
        return torch.cat([scaled.module(torch.as_tensor(batch)) for batch in batches])

    def loss_at(scale: Scale) -> float:
        if scale == scale_of(model):
            return 0
        taught = outputs(scale_of(model))
        loss = TASKS[model.card.task].distillation_loss(taught)
        return float(loss(outputs(scale), taught, None).mean())

    return loss_at
