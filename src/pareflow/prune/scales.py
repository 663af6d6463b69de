"""Running every layer at fewer positions: a smaller input, and a transformer's tokens merged."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import nn

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import as_pair
from pareflow.models.classifier import Classifier
from pareflow.models.resizing import resized
from pareflow.models.token_merging import kept_tokens, merge_tokens, transformers_in
from pareflow.prune.config import VariantConfig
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


def allowed_scales(model: Classifier, config: VariantConfig) -> list[list[Scale]]:
    """A row for each size, and in it a scale for each share of tokens. The mildest come first."""
    own = model.card.preprocessing.crop
    sizes = input_sizes(model) if config.size == "auto" else [as_pair(config.size or own)]
    merges = config.merge_tokens and transformers_in(model.module)
    return [[Scale(size, kept) for kept in (_KEPT_TOKENS if merges else [1])] for size in sizes]


def input_sizes(model: Classifier) -> list[tuple[int, int]]:
    """Multiples of the network's stride. Any other size moves its borders, and loses far more."""
    own, stride = model.card.preprocessing.crop, _stride(model)
    step = stride * math.ceil(max(own) / stride / _MOST_SIZES)
    sizes = [own]
    for longer in range((max(own) - 1) // step * step, step, -step):
        height, width = (max(round(side * longer / max(own) / stride), 1) * stride for side in own)
        with suppress(PareflowError):  # a network may take only its own size
            sizes.append(resized(model, (height, width)).card.preprocessing.crop)
    return sizes


@torch.no_grad()
def _stride(model: Classifier) -> int:
    own, grids = max(model.card.preprocessing.crop), list[torch.Size]()
    with ExitStack() as hooks:
        for layer in (each for each in model.module.modules() if isinstance(each, nn.Conv2d)):
            hooks.enter_context(
                layer.register_forward_hook(lambda *c: grids.append(c[2].shape[2:]))
            )
        model.module(model.example(1))
    coarsest = min((max(grid) for grid in grids if min(grid) > 1), default=own)
    return int(2 ** round(math.log2(own / coarsest)))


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
