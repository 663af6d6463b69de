"""Channels that can only go together: an attention head's, and those of a convolution's group."""

from dataclasses import replace

import numpy as np
from torch import nn

from pareflow.models.timm_blocks import is_plain_attention
from pareflow.prune.coupling import Channels, Coupling, components


def bundled(coupling: Coupling, module: nn.Module) -> Coupling:
    """With each head and each group as one channel, at many positions."""
    return _with_groups(_with_heads(coupling, module))


def _with_heads(coupling: Coupling, module: nn.Module) -> Coupling:
    count, tensors = coupling.count, dict(coupling.tensors)
    for name, layer in module.named_modules():
        qkv, proj = f"{name}.qkv", f"{name}.proj.weight"
        is_unfactored = {f"{qkv}.weight", proj} <= tensors.keys()
        if is_plain_attention(layer) and is_unfactored:
            heads, width = vars(layer)["num_heads"], vars(layer)["head_dim"]
            channels = np.arange(count, count := count + heads).repeat(width)
            for written in tensors.keys() & {f"{qkv}.weight", f"{qkv}.bias"}:
                tensors[written] = (np.tile(channels, 3), *tensors[written][1:])
            tensors[proj] = (tensors[proj][0], channels)
    return replace(coupling, count=count, tensors=tensors)


def _with_groups(coupling: Coupling) -> Coupling:
    if not coupling.grouped_inputs:
        return coupling
    groups: list[Channels] = []
    for name, inputs in coupling.grouped_inputs.items():
        groups += list(np.hstack([inputs, coupling.tensors[name][0].reshape(len(inputs), -1)]))
    firsts = np.concatenate([np.full_like(group, group[0]) for group in groups])
    channel = components(coupling.count, firsts, np.concatenate(groups))
    whole_groups = coupling.depthwise | coupling.grouped_inputs.keys()
    return replace(coupling, depthwise=whole_groups, grouped_inputs={}).renumbered(channel)
