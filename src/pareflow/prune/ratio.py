"""Pruning every layer by the same share."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from pareflow.errors import PareflowError, some_of
from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier
from pareflow.prune.coupling import FIXED, Coupling, components, trace_coupling
from pareflow.prune.selection import Mask, choose_removed, l1_norms, target_width
from pareflow.prune.surgery import without_channels

logger = logging.getLogger(__name__)


def prune_by_ratio(model: Classifier, ratio: float, min_channels: int = 2) -> Classifier:
    """A copy with `ratio` of each layer's channels removed, those of least L1 norm first."""
    if not 0 <= ratio < 1:
        raise PareflowError(f"The ratio is the share to remove, from 0 to below 1, not {ratio}.")
    if ratio == 0:
        return model
    coupling = trace_coupling(model)
    norms = l1_norms(coupling, named_tensors(model.module))
    removed = choose_removed(coupling, norms, ratio, min_channels)
    if not _runs(without_channels(model.module, coupling, removed), model):
        removed = _where_it_runs(model, coupling, removed)
    if intact := _left_intact(coupling, removed, ratio, min_channels):
        if not removed.any():
            raise PareflowError(
                f"No layer of {model.card.source} can be pruned: its code fixes their widths, or "
                "computes their weights. Only ratio 0 works for it."
            )
        logger.warning(
            "left %d layers intact, as the model's code or their groups fix their width: %s",
            len(intact),
            some_of(intact, 8),
        )
    return replace(model, module=without_channels(model.module, coupling, removed))


def _runs(narrow: nn.Module, model: Classifier) -> bool:
    example = model.example()
    try:
        with torch.no_grad():
            return bool(narrow(example).shape == (len(example), model.card.outputs))
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False


def _where_it_runs(model: Classifier, coupling: Coupling, removed: Mask) -> Mask:
    """Keep what the model's code cannot lose.

    A trace does not show whether the 400 in `x.view(-1, 400)` was computed or typed, so this tries
    each family of coupled layers in turn.
    """
    together = [coupling.tensors[n][0] for n in coupling.filters if n not in coupling.depthwise]
    together = [c[c != FIXED] for c in (*together, *(g.ravel() for g in coupling.even_groups))]
    family = components(
        coupling.count,
        np.concatenate([channels[1:] for channels in together]),
        np.concatenate([channels[:-1] for channels in together]),
    )
    accepted = np.zeros_like(removed)
    for number in np.unique(family[removed]):
        trial = accepted | (removed & (family == number))
        if _runs(without_channels(model.module, coupling, trial), model):
            accepted = trial
    return accepted


def _left_intact(coupling: Coupling, removed: Mask, ratio: float, min_channels: int) -> list[str]:
    """The layers, the classifier aside, that should have lost channels and lost none."""
    layers = {name: coupling.tensors[name][0] for name in coupling.filters[:-1]}
    return [
        name.removesuffix(".weight")
        for name, channels in layers.items()
        if target_width(len(channels), ratio, min_channels) < len(channels)
        and not removed[channels].any()
    ]
