"""Which precisions OpenVINO has on this CPU, and opening a model in one."""

from pareflow.backends.backend import Backend
from pareflow.backends.openvino.library import openvino_core
from pareflow.backends.openvino.runner import OpenVinoRunner, float_precisions
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError, UnavailableError
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


class OpenVino(Backend):
    name = "openvino"

    def describe(self, device: Device) -> str:
        core = openvino_core()
        version = core.get_versions("CPU")["CPU"].build_number.partition("-")[0]
        return f"{version}, on the CPU, in {', '.join(float_precisions())} and int8"

    def takes(self, model: Artifact) -> bool:
        return super().takes(model) or (model.is_portable and model.runtime == "onnxruntime")

    def precisions(self, model: Artifact, device: Device) -> list[str]:
        """Each is tried, and offered only if its kernels are what its name says."""
        wanted = float_precisions()
        if model.precision == "int8":  # whether halves around it are faster depends on the model
            wanted = ["int8", *(f"int8+{half}" for half in wanted[1:])]
        offered, shapes = [], ((1, *model.shape),) if model.shape else ()
        reason = f"OpenVINO does not run {model.file} in {model.precision}."
        for precision in wanted:
            try:
                with OpenVinoRunner(model.file, threads=1, precision=precision) as runner:
                    if runner.precision_in_use(shapes) == precision:
                        offered.append(precision)
            except PareflowError as error:  # it lacks an operator, which is no fault of the model's
                reason = str(error)
        if not offered:
            raise UnavailableError(reason)
        return offered

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        return OpenVinoRunner(model.file, threads=threads, precision=model.precision)


BACKEND = OpenVino()
