"""TensorRT runs only the engines that `build.py` has made on this host."""

from pareflow.backends.backend import Backend
from pareflow.backends.runner import Runner
from pareflow.backends.tensorrt.flavour import choose_flavour
from pareflow.backends.tensorrt.inference import InferenceTRT
from pareflow.errors import UnavailableError
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


class TensorRT(Backend):
    name = "tensorrt"

    def describe(self, device: Device) -> str:
        flavour = choose_flavour()
        return f"{flavour.name} {flavour.describe(device)}"

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        return InferenceTRT(model.file)

    def precisions(self, model: Artifact, device: Device) -> list[str]:
        if model.file.suffix == ".onnx":
            raise UnavailableError("Its graph needs an engine. See `engine` in params.yaml.")
        return [model.precision]


BACKEND = TensorRT()
