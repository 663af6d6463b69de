"""From a source's name to a classifier that is known to run."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pareflow.errors import PareflowError, explaining
from pareflow.images.imagenet import IMAGENET_CLASSES, imagenet_names
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.card import ASSUMED_NORMALISATION, Card, states_normalisation
from pareflow.models.classifier import Classifier, example_input
from pareflow.models.files import names_code
from pareflow.models.sources import Source, no_classifier, open_source
from pareflow.models.weights import load_weights, read_weights, retrained_outputs, unwrap

logger = logging.getLogger(__name__)


def load_model(
    source: str, weights: Path | None = None, preprocessing: Mapping[str, Any] | None = None
) -> Classifier:
    """Load a model with its own weights or the user's. `preprocessing` overrides the model's."""
    builder = open_source(source)
    if weights is None:
        module = _seeded(builder.pretrained, 0)
        random_weights = _differ(module, _seeded(builder.pretrained, 1))
    else:
        module, random_weights = _with_weights(builder, weights), False
    if random_weights:
        logger.warning(
            "%s has random weights, so only its speed means anything. Give a file of weights.",
            source,
        )
    module = module.cpu().float().eval()
    for parameter in module.parameters():  # channels-last weights would clutter the export
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    own, changes = builder.preprocessing(module), preprocessing or {}
    chosen = (own or Preprocessing()).updated(changes)
    outputs = count_outputs(module, chosen, source)
    # A timm model with its head removed gives the features that the head would take.
    is_headless = getattr(module, "num_classes", None) == 0
    if is_headless and getattr(module, "head_hidden_size", None) == outputs:
        raise no_classifier(source, outputs)
    if assumed := own is None and not states_normalisation(changes):
        logger.warning("%s", ASSUMED_NORMALISATION)
    # Only the libraries' own weights are known to be ImageNet's.
    is_imagenets = outputs == IMAGENET_CLASSES and not (
        weights or random_weights or names_code(source)
    )
    names = imagenet_names() if is_imagenets else ()
    own_crop = own.crop if own and own.crop != chosen.crop else None
    card = Card(source, chosen, outputs, names, random_weights, assumed, own_crop=own_crop)
    return Classifier(module, card)


def _with_weights(builder: Source, file: Path) -> nn.Module:
    weights = read_weights(file)
    module = _seeded(builder.for_own_weights, 0)
    weights = unwrap(weights, module)
    if outputs := retrained_outputs(weights, module):
        module = _seeded(lambda: builder.architecture(outputs), 0)
    load_weights(module, weights, file)
    return module


def _seeded(build: Callable[[], nn.Module], seed: int) -> nn.Module:
    """Build reproducibly, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build()


def _differ(one: nn.Module, other: nn.Module) -> bool:
    return not all(map(torch.equal, one.parameters(), other.parameters()))


def count_outputs(module: nn.Module, preprocessing: Preprocessing, source: str) -> int:
    example = example_input(preprocessing, batch=2)
    failure = f"{source} does not run on a batch of shape {list(example.shape)}"
    with explaining(failure, "Set `crop` and `channels` in its preprocessing."), torch.no_grad():
        scores = module(example)
    if not isinstance(scores, torch.Tensor) or scores.ndim != 2 or len(scores) != len(example):
        returned = list(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
        raise PareflowError(
            f"{source} returns {returned} for 2 photographs. A classifier must return one tensor "
            "of shape [photographs, classes]."
        )
    if scores.shape[1] < 2:
        raise PareflowError(
            f"{source} has one output, so every version of it would pick the same class. Return "
            "two scores: torch.cat([torch.zeros_like(logit), logit], dim=1)."
        )
    return scores.shape[1]
