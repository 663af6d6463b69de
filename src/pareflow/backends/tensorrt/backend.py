"""TensorRT runs only the engines that `build.py` has made on this host."""

from pareflow.backends.backend import Backend
from pareflow.backends.runner import Runner
from pareflow.backends.tensorrt.cuda.driver import cuda_version, list_gpus
from pareflow.backends.tensorrt.flavour import choose_flavour
from pareflow.backends.tensorrt.inference import InferenceTRT
from pareflow.errors import UnavailableError
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


class TensorRT(Backend):
    name = "tensorrt"

    def describe(self, device: Device) -> str:
        flavour = choose_flavour()
        for gpu in list_gpus() if device == "cuda" else ():
            flavour.require_support(gpu, cuda_version())
        return f"{flavour.name} {flavour.version}"

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        return InferenceTRT(model.file)

    def precisions(self, model: Artifact, device: Device) -> list[str]:
        if model.file.suffix == ".onnx":
            raise UnavailableError("Its graph needs an engine. See `engine` in params.yaml.")
        return [model.precision]


BACKEND = TensorRT()
