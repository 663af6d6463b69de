"""A user's state dict: read without running its code, and loaded only if it fits."""

import logging
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from pareflow.errors import PareflowError, first_line, some_of
from pareflow.models.classifier import Tensors
from pareflow.models.files import require_file

logger = logging.getLogger(__name__)


_CONTAINERS = ("state_dict", "model_state_dict", "model")  # as training scripts save them
_AVERAGED = ("state_dict_ema", "model_ema", "ema_state_dict", "ema")
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile, Lightning


def read_weights(file: Path) -> Tensors:
    require_file(file)
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "GLOBAL" not in str(error):  # torch's word for a reference to code
            raise PareflowError(f"{file} is not a file of weights.") from error
        raise PareflowError(
            f"{file} holds more than tensors, and loading it could run code. Save only the "
            "weights: torch.save(model.state_dict(), path)."
        ) from error
    except (SafetensorError, RuntimeError, EOFError, LookupError, ValueError, OSError) as error:
        raise PareflowError(f"{file} is not a file of weights: {first_line(error)}.") from error
    if _is_state_dict(content):
        return _tensors(content)
    entries = content.items() if isinstance(content, Mapping) else ()
    sets = {key: _tensors(value) for key, value in entries if _is_state_dict(value)}
    if not (known := [key for key in (*_AVERAGED, *_CONTAINERS) if key in sets]):
        raise PareflowError(
            f"{file} holds no state dict. Save one: torch.save(model.state_dict(), path)."
        )
    # The averaged ones are what training validated, unless they leave out some of the tensors.
    taken = max(known, key=lambda key: len(sets[key]))
    if others := [repr(key) for key in sets if key != taken and sets[key]]:
        logger.warning("%s: took the weights under '%s', not %s", file, taken, some_of(others))
    return sets[taken]


def _is_state_dict(value: object) -> bool:
    return isinstance(value, Mapping) and all(map(torch.is_tensor, value.values()))


def _tensors(state_dict: Mapping[str, torch.Tensor]) -> Tensors:
    """Less the counter that torch's AveragedModel adds."""
    return {name: tensor for name, tensor in state_dict.items() if name != "n_averaged"}


def unwrap(weights: Tensors, module: nn.Module) -> Tensors:
    """Drop the prefixes that a training wrapper put on every name."""
    expected = module.state_dict().keys()
    while weights and not expected & weights.keys():
        prefix = next((p for p in _WRAPPERS if all(name.startswith(p) for name in weights)), None)
        if prefix is None:
            break
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    return weights


def retrained_outputs(weights: Tensors, module: nn.Module) -> int | None:
    """The number of classes, if the weights' last layer has another than the module's."""
    heads = [(name, tensor) for name, tensor in module.state_dict().items() if tensor.ndim > 1]
    name, head = heads[-1] if heads else ("", torch.empty(0))
    given = weights.get(name, head)
    return len(given) if given.shape != head.shape and given.shape[1:] == head.shape[1:] else None


def load_weights(module: nn.Module, weights: Tensors, origin: object) -> None:
    """Load every tensor of the module, or none, with an error that says what does not fit."""
    expected = module.state_dict()
    faults = {
        "missing": [n for n in expected if n not in weights and "num_batches_tracked" not in n],
        "unexpected": [name for name in weights if name not in expected],
        "wrong shape": [
            f"{name} is {list(tensor.shape)}, not {list(expected[name].shape)}"
            for name, tensor in weights.items()
            if name in expected and tensor.shape != expected[name].shape
        ],
        "not a number": [name for name, tensor in weights.items() if tensor.isnan().any()],
    }
    if found := [f"{fault}: {some_of(names)}" for fault, names in faults.items() if names]:
        raise PareflowError(
            f"The weights in {origin} do not fit the architecture ({'; '.join(found)}). Name the "
            "architecture that they were trained in."
        )
    module.load_state_dict(weights, strict=False)
