"""How a variant differs from its original, as a record."""

import logging
from collections.abc import Callable, Mapping

from torch import nn

from pareflow.errors import some_of
from pareflow.models.classifier import Classifier
from pareflow.models.factored import Factored, width
from pareflow.prune.record import LayerChange, PruningRecord
from pareflow.prune.scales import scale_of

logger = logging.getLogger(__name__)


def record_of(
    original: Classifier,
    variant: Classifier,
    sensitivity: Mapping[str, float] = {},
    is_stuck: Callable[[str], bool] = lambda name: False,
) -> PruningRecord:
    layers, remaining = [], dict(variant.module.named_modules())
    for name, before in original.module.named_modules():
        if isinstance(before, nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            after, form, rank = remaining.get(name), None, None
            if isinstance(after, Factored):
                form, rank = after.form, width(after.first)
            widths = width(before), 0 if after is None else width(after)
            stuck = is_stuck(name) and widths[0] == widths[1] and not rank
            layers.append(LayerChange(name, *widths, form, rank, sensitivity.get(name), stuck))
    size, kept_tokens = scale = scale_of(variant)
    if (names := [layer.name for layer in layers if layer.stuck]) and scale == scale_of(original):
        logger.warning("left intact, as they cannot be shrunk: %s", some_of(names, 8))
    resized = size != original.card.preprocessing.crop
    return PruningRecord(layers, size=size if resized else None, kept_tokens=kept_tokens)
