"""The same network, for another size of input."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import nn

from pareflow.errors import PareflowError, explaining
from pareflow.models.classifier import Classifier

_TORCHVISION_VIT = "torchvision.models.vision_transformer.VisionTransformer"


def resized(model: Classifier, size: tuple[int, int]) -> Classifier:
    """A copy that sees the same part of each photograph, in fewer pixels."""
    card, own = model.card, model.card.preprocessing.crop
    if size == own:
        return model
    if size[0] > own[0] or size[1] > own[1]:
        raise PareflowError(
            f"The size {size[0]}×{size[1]} is larger than the model's own, {own[0]}×{own[1]}. To "
            "enlarge its input, set `crop` in its preprocessing."
        )
    card = replace(card, preprocessing=card.preprocessing.scaled_to(size), resized=True)
    smaller = Classifier(deepcopy(model.module), card)
    with explaining(f"{card.source} does not run at {size[0]}×{size[1]}"), torch.no_grad():
        set_input_size(smaller.module, size)
        if (shape := smaller.module(smaller.example()).shape) != (2, card.outputs):
            raise ValueError(f"it returns {list(shape)} for 2 photographs")
    return smaller


def set_input_size(module: nn.Module, size: tuple[int, int]) -> None:
    """Resamples a transformer's position embeddings. A convolutional network needs nothing."""
    if hasattr(module, "set_input_size"):  # as timm's transformers have
        module.set_input_size(img_size=size)  # type: ignore[operator]
    elif class_name(type(module)) == _TORCHVISION_VIT:
        from torchvision.models.vision_transformer import interpolate_embeddings

        name, patch = "encoder.pos_embedding", vars(module)["patch_size"]
        embedding = module.get_parameter(name)
        embedding.data = interpolate_embeddings(size[0], patch, {name: embedding.data})[name]
        vars(module)["image_size"] = size[0]
    else:
        for child in module.children():
            set_input_size(child, size)


def class_name(kind: type) -> str:
    """To know a library's class without importing the library."""
    return f"{kind.__module__}.{kind.__name__}"
