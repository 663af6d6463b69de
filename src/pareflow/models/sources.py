"""`timm:NAME`, `torchvision:NAME` and `package.module:function`."""

import math
import re
import traceback
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from copy import deepcopy
from importlib import import_module
from typing import Any, cast

from torch import nn

from pareflow.errors import PareflowError, did_you_mean, explaining, first_line
from pareflow.images.imagenet import IMAGENET_CLASSES
from pareflow.images.preprocessing import Preprocessing

_WIDEST_EMBEDDING = 4096


class Source(ABC):
    """Builds one architecture. timm and torchvision are imported only when they are used."""

    @abstractmethod
    def architecture(self, outputs: int | None = None) -> nn.Module:
        """The network, without downloading anything."""

    @abstractmethod
    def pretrained(self) -> nn.Module:
        """The network with the weights that its source provides."""

    def for_own_weights(self) -> nn.Module:
        """The network, for weights that the user trained."""
        return self.architecture()

    def preprocessing(self, module: nn.Module) -> Preprocessing | None:
        """What timm records on its models, also when a user's function returns one."""
        config = getattr(module, "pretrained_cfg", None)
        if not config:
            return None
        channels, *crop = config["input_size"]
        height, width = (math.floor(side / (config.get("crop_pct") or 0.875)) for side in crop)
        mode, mean = config.get("crop_mode"), tuple(config["mean"])
        return Preprocessing(
            resize=(height, width) if mode == "squash" else max(height, width),
            resize_side="longer" if mode == "border" else "shorter",
            crop=(crop[0], crop[1]),
            pad=mean if mode == "border" else (0.0,) if height < crop[0] else None,
            interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            channels="grey" if channels == 1 else "rgb",
            mean=mean,
            std=tuple(config["std"]),
        )


def no_classifier(source: str, features: int) -> PareflowError:
    return PareflowError(
        f"{source} has no classifier: it gives {features} features, and no class scores. Name a "
        "fine-tuned model, or a function that adds your own head."
    )


def open_source(source: str) -> Source:
    library, _, name = source.partition(":")
    if not library or not name:
        raise PareflowError(
            f"'{source}' is not timm:NAME, torchvision:NAME or package.module:function."
        )
    if library == "timm":
        return _Timm(name)
    if library == "torchvision":
        return _Torchvision(name)
    return _Function(library, name)


class _Timm(Source):
    def __init__(self, name: str) -> None:
        import timm

        self._name, self._create = name, timm.create_model
        known = [*timm.list_models(), *timm.list_models(include_tags=True)]
        if name not in known:
            raise PareflowError(f"timm has no model '{name}'.{did_you_mean(name, known)}")

    def architecture(self, outputs: int | None = None) -> nn.Module:
        return self._create(self._name, num_classes=outputs)

    def pretrained(self) -> nn.Module:
        import timm

        # Its classifiers have ImageNet's 1,000 classes or over 10,000. These are CLIP's encoders.
        outputs = getattr(timm.get_pretrained_cfg(self._name), "num_classes", 0)
        if 0 < outputs <= _WIDEST_EMBEDDING and outputs != IMAGENET_CLASSES:
            raise no_classifier(f"timm:{self._name}", outputs)
        with _downloading(f"timm:{self._name}"):
            return self._create(self._name, pretrained=True)


class _Torchvision(Source):
    """The tag `None` is for weights that were trained from scratch, as with `weights=None`."""

    # With its own weights, torchvision makes these rescale their input, and no tensor shows that.
    _RESCALING: dict[str, dict[str, Any]] = {  # noqa: RUF012
        "googlenet": {"aux_logits": False, "init_weights": False},
        "inception_v3": {"init_weights": False},
    }

    def __init__(self, name: str) -> None:
        from torchvision import models

        self._name, _, self._tag = name.partition(".")
        known = models.list_models(module=models)
        if self._name not in known:
            hint = did_you_mean(self._name, known)
            raise PareflowError(f"torchvision has no classifier '{self._name}'.{hint}")
        self._create = models.get_model_builder(self._name)
        tags = models.get_model_weights(self._name).__members__
        if self._tag not in ("", "None", *tags):
            raise PareflowError(
                f"{self._name} has no weights '{self._tag}'. Choose from: {', '.join(tags)}."
            )
        self._weights = tags.get(self._tag, tags["DEFAULT"])

    def architecture(self, outputs: int | None = None) -> nn.Module:
        options: dict[str, Any] = {"num_classes": outputs or IMAGENET_CLASSES}
        if self._name in self._RESCALING:
            options |= {"transform_input": self._tag != "None", **self._RESCALING[self._name]}
        if self._name.startswith("vit_"):
            options["image_size"] = self._weights.meta["min_size"][0]
        return cast(nn.Module, self._create(**options))

    def for_own_weights(self) -> nn.Module:
        if self._name in self._RESCALING and not self._tag:
            source = f"torchvision:{self._name}"
            raise PareflowError(
                f"The weights do not say whether {self._name} was trained with `transform_input`. "
                f"Name {source}.{self._weights.name} if it was, as when fine-tuned from those "
                f"weights, or {source}.None if it was trained from scratch."
            )
        return self.architecture()

    def pretrained(self) -> nn.Module:
        if self._tag == "None":
            return self.architecture()
        with _downloading(f"torchvision:{self._name}"):
            return cast(nn.Module, self._create(weights=self._weights))

    def preprocessing(self, module: nn.Module) -> Preprocessing:
        reference = self._weights.transforms()
        return Preprocessing(
            resize=reference.resize_size[0],
            crop=(reference.crop_size[0], reference.crop_size[-1]),
            interpolation=reference.interpolation.value,
            mean=tuple(reference.mean),
            std=tuple(reference.std),
        )


class _Function(Source):
    def __init__(self, module_name: str, name: str) -> None:
        self._source = f"{module_name}:{name}"
        if module_name.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", module_name):
            meant = module_name.removesuffix(".py").strip("./").replace("/", ".")
            raise PareflowError(f"Name a module and not a file: '{meant}:{name}'.")
        try:
            module = import_module(module_name)
        except ImportError as error:
            hint = did_you_mean(module_name, ["timm", "torchvision"])
            raise PareflowError(
                f"Could not import {module_name}: {first_line(error)}.{hint} A module of your own "
                "goes in the workspace, or must be installed."
            ) from error
        except Exception as error:
            raise PareflowError(f"Importing {module_name} failed: {_located(error)}.") from error
        if not callable(function := getattr(module, name, None)):
            hint = did_you_mean(name, dir(module))
            raise PareflowError(f"{module_name} has no function '{name}'.{hint}")
        self._function = function

    def architecture(self, outputs: int | None = None) -> nn.Module:
        return deepcopy(self._call())  # callers change it, and the function may keep it

    def pretrained(self) -> nn.Module:
        if (module := self._call()) is self._call():
            raise PareflowError(
                f"{self._source}() returns the same object each time, so its weights could be "
                "random unnoticed. Build the model inside it, or give a file of weights."
            )
        return deepcopy(module)

    def _call(self) -> nn.Module:
        try:
            module = self._function()
        except Exception as error:
            raise PareflowError(f"Calling {self._source}() failed: {_located(error)}.") from error
        if not isinstance(module, nn.Module):
            kind = type(module).__name__
            raise PareflowError(f"{self._source}() returned {kind}, not a torch.nn.Module.")
        return module


def _located(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} at {frame.filename}, line {frame.lineno}"


def _downloading(source: str) -> AbstractContextManager[None]:
    advice = "Check the network, or give a file of weights."
    return explaining(f"Could not get the pretrained weights of {source}", advice)
