"""A checkpoint is a folder of safetensors and JSON, never a pickle.

Loading rebuilds the architecture from its source, repeats what was done to its structure, and gives
each layer its stored shape.
"""

from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from pareflow.errors import PareflowError, UnavailableError, explaining, some_of
from pareflow.formats import sha256_of
from pareflow.models.card import TENSORS, Description, why_no_module
from pareflow.models.classifier import Classifier, Tensors
from pareflow.models.dropped import Dropped
from pareflow.models.factored import Factored
from pareflow.models.resizing import set_input_size
from pareflow.models.sources import open_source
from pareflow.models.token_merging import kept_tokens, merge_tokens
from pareflow.models.trust import require_trust, trusting

_SHAPE_ATTRIBUTES = (
    *("in_channels", "out_channels", "groups", "in_features", "out_features"),
    *("num_features", "num_channels", "normalized_shape", "num_parameters"),
    *("num_heads", "attn_dim"),
)


def named_tensors(module: nn.Module) -> Tensors:
    """Unlike a state dict, the tensors themselves, with the buffers that are not persistent."""
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(chain(parameters, module.named_buffers(remove_duplicate=False)))


def save_checkpoint(model: Classifier, folder: Path) -> None:
    write_model(model, named_tensors(model.module), folder, Description)


def load_checkpoint(folder: Path, *, trust: bool = False) -> Classifier:
    """`trust` lets it run the function that it names, if its source is one."""
    if reason := why_no_module(folder):
        raise UnavailableError(reason)
    with trusting(trust):
        return rebuild_model(Description.load(folder), read_tensors(folder), folder)


def write_model(model: Classifier, tensors: Tensors, folder: Path, kind: type[Description]) -> None:
    tensors = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    layers = {name: shape for name, m in model.module.named_modules() if (shape := _shape(m))}
    modules = dict(model.module.named_modules())
    factored = {name: m.form for name, m in modules.items() if isinstance(m, Factored)}
    dropped = [name for name, m in modules.items() if isinstance(m, Dropped)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TENSORS).write_bytes(save(tensors))
    structure = factored, layers, dropped, kept_tokens(model.module)
    kind(model.card, model.cost(), sha256_of(folder / TENSORS), *structure).save(folder)


def read_tensors(folder: Path) -> Tensors:
    with explaining(f"{folder / TENSORS} is damaged", kind=SafetensorError):
        return load_file(folder / TENSORS)


def rebuild_model(description: Description, stored: Tensors, folder: Path) -> Classifier:
    card = description.card
    require_trust(card.source, folder)
    with torch.random.fork_rng(devices=[]):
        module = open_source(card.source).architecture(card.outputs).cpu().float().eval()
    if card.resized:
        set_input_size(module, card.preprocessing.crop)
    merge_tokens(module, description.kept_tokens)
    with suppress(AttributeError):  # reported below, with the other differences
        for name in description.dropped:
            module.set_submodule(name, Dropped().eval())
        for name, form in description.factored.items():
            module.set_submodule(name, Factored(module.get_submodule(name), form, rank=1).eval())
    tensors, layers = named_tensors(module), dict(module.named_modules())
    if strays := sorted((tensors.keys() ^ stored.keys()) | (description.layers.keys() - layers)):
        raise PareflowError(
            f"{card.source} is no longer the architecture that {folder} was made from: they "
            f"differ in {some_of(strays)}."
        )
    for name, tensor in tensors.items():
        tensor.data = stored[name].clone()  # off the file's mapping, which is not aligned
    for name, shape in description.layers.items():
        for attribute in shape.keys() & _SHAPE_ATTRIBUTES:
            setattr(layers[name], attribute, shape[attribute])
    return Classifier(module, card)


def _shape(layer: nn.Module) -> dict[str, Any]:
    attributes = vars(layer)
    return {
        name: attributes[name]
        for name in _SHAPE_ATTRIBUTES
        if isinstance(attributes.get(name), int | tuple)
    }
