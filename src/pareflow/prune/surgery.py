"""Cutting channels and blocks out of a module."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier
from pareflow.models.dropped import Dropped
from pareflow.models.factored import width
from pareflow.models.timm_blocks import is_plain_attention
from pareflow.prune.coupling import FIXED, Coupling, Mask, components


def without_channels(model: Classifier, coupling: Coupling, removed: Mask) -> Classifier:
    """A narrower copy."""
    narrow = deepcopy(model.module)
    tensors = named_tensors(narrow)
    for name, axes in coupling.tensors.items():
        data = tensors[name].data
        for axis, channels in enumerate(axes):
            if removed[channels].any():
                data = data.index_select(axis, torch.as_tensor(np.flatnonzero(~removed[channels])))
        if name in coupling.grouped_inputs:
            kept = torch.as_tensor(~removed[coupling.grouped_inputs[name]])
            groups = zip(data.chunk(len(kept)), kept, strict=True)
            data = torch.cat([filters[:, inputs] for filters, inputs in groups])
        tensors[name].data = data
    for name, layer in reversed(list(narrow.named_modules())):  # each after its children
        _describe_new_shape(layer, f"{name}.weight" in coupling.depthwise)
    return replace(model, module=narrow)


def without_blocks(model: Classifier, blocks: Iterable[str]) -> Classifier:
    """A shallower copy."""
    shallow = model.copy()
    for name in blocks:
        shallow.module.set_submodule(name, Dropped().eval())
    return shallow


def removable(model: Classifier, coupling: Coupling, removed: Mask) -> Mask:
    """Those of `removed` that the model's code can do without.

    A trace does not show whether the 400 in `x.view(-1, 400)` was computed or typed, so this tries
    each family of coupled layers in turn.
    """
    if runs(without_channels(model, coupling, removed)):
        return removed
    together = [coupling.tensors[n][0] for n in coupling.filters if n not in coupling.depthwise]
    together += [groups.ravel() for groups in coupling.even_groups + coupling.convolved_groups()]
    together = [channels[channels != FIXED] for channels in together]
    family = components(
        coupling.count,
        np.concatenate([channels[1:] for channels in together]),
        np.concatenate([channels[:-1] for channels in together]),
    )
    accepted = np.zeros_like(removed)
    for number in np.unique(family[removed]):
        trial = accepted | (removed & (family == number))
        if runs(without_channels(model, coupling, trial)):
            accepted = trial
    return accepted


def runs(model: Classifier) -> bool:
    example = model.example()
    try:
        with torch.no_grad():
            return bool(model.module(example).shape == (len(example), model.card.outputs))
    except (RuntimeError, ValueError, LookupError, AssertionError, AttributeError, TypeError):
        return False


def _describe_new_shape(layer: nn.Module, loses_groups: bool) -> None:
    """Bring the attributes that `forward` and `repr` read into line with the tensors."""
    if is_plain_attention(layer):
        shape, channels = vars(layer), width(layer.get_submodule("qkv")) // 3
        shape.update(attn_dim=channels, num_heads=channels // shape["head_dim"])
    weight = getattr(layer, "weight", None)
    vector = getattr(layer, "running_mean", None) if weight is None else weight
    if not isinstance(vector, torch.Tensor):
        return
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        outputs, inputs_per_group = layer.weight.shape[:2]
        if loses_groups:
            layer.groups = layer.groups * outputs // layer.out_channels
        layer.in_channels, layer.out_channels = inputs_per_group * layer.groups, outputs
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif hasattr(layer, "normalized_shape"):
        vars(layer)["normalized_shape"] = tuple(vector.shape)
    else:
        for attribute in vars(layer).keys() & {"num_features", "num_channels", "num_parameters"}:
            setattr(layer, attribute, vector.numel())
