"""Build one variant's TensorRT engines for this host, and check each against ONNX Runtime."""

from pathlib import Path

from pareflow.backends.tensorrt.config import MIB, Settings
from pareflow.backends.tensorrt.folders import engines_of_variant
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.flow.step import Skip, Step, run_step
from pareflow.models.card import ONNX
from pareflow.quantize.cache import CACHE


def engine(step: Step) -> None:
    params, onnx = step.params.engine, step.input("export") / ONNX
    if step.params.measure.device == "cpu":
        raise Skip("measure.device is cpu.")
    settings = Settings(
        step.params.latency.batch_sizes,
        use_sparsity=params.use_sparsity,
        workspace_size=params.workspace_mib and params.workspace_mib * MIB,
        trtexec=Path(params.trtexec).expanduser() if params.trtexec else None,
    )
    toolchain, quantized = Toolchain.that_runs(settings), step.inputs("quantize").get(step.variant)
    cache = quantized / CACHE if quantized else None
    engines_of_variant(
        step.variant, step.output, onnx, params.precisions, cache, settings, toolchain
    )


run_step(engine)
