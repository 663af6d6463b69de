"""Finding a backend by name."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import cast

from pareflow.backends import BACKENDS
from pareflow.backends.backend import Backend
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise PareflowError(f"There is no runtime '{name}'. Choose from: {', '.join(BACKENDS)}.")
    return cast(Backend, import_module(f"pareflow.backends.{name}.backend").BACKEND)


def open_artifact(model: Artifact, threads: int, device: Device = "auto") -> Runner:
    return find_backend(model.runtime).open(model, threads=threads, device=device)


def runnable(models: Iterable[Artifact], runtimes: Sequence[str], device: Device) -> list[Artifact]:
    """The portable models in each of `runtimes`, and the others where they were made to run.

    Of two with one key the later holds, as an engine does over the graph that it was built from.
    """
    latest = {model.key: model for model in models}.values()
    portable = [model for model in latest if model.is_portable]
    if not any(model.runtime == "torch" and model.exists for model in portable):
        runtimes = ["onnxruntime", *runtimes]  # the original is an ONNX file, and ran there
    pairs = [(name, model) for name in dict.fromkeys(runtimes) for model in portable]
    pairs += [(model.runtime, model) for model in latest if not model.is_portable]
    return [built for name, model in pairs for built in find_backend(name).build(model, device)]
