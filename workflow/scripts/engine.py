"""Build one variant's TensorRT engines for this host, and check each against ONNX Runtime."""

from pareflow.backends.tensorrt.build import build_engines
from pareflow.backends.tensorrt.config import BuildConfig, EngineConfig
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.flow.step import Skip, Step, run_step
from pareflow.models.artifact import Artifact
from pareflow.quantize.cache import CACHE


def engine(step: Step) -> list[Artifact]:
    model, quantized = step.artifact("export"), step.inputs("quantize").get(step.variant)
    if step.params.measure.device == "cpu":
        raise Skip("measure.device is cpu.")
    chosen = dict(EngineConfig.of(step.params.engine))
    config = BuildConfig(**chosen, batch_sizes=step.params.latency.batch_sizes)
    cache = quantized and quantized / CACHE
    return build_engines(model, cache, Toolchain.that_runs(config), step.output)


run_step(engine)
