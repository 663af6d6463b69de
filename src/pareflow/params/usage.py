"""Which models each stage makes, and which backends it needs, as the parameters have it."""

from pareflow.backends import BACKENDS, INT8_BACKENDS
from pareflow.models.files import framework_of
from pareflow.params import Params

_MAKERS = ("quantize", "engine", "paddle")


def models_of(step: str, variant: str, params: Params) -> list[tuple[str, str]]:
    """The runtime and precision of each that the stage is asked for."""
    match step:
        case "model" | "prune":
            return [("torch", "fp32")]
        case "original" | "export":
            return [("onnxruntime", "fp32")]
        case "quantize":
            return [(name, "int8") for name in _int8_backends(variant, params)]
        case "engine":
            return [("tensorrt", precision) for precision in params.engine.precisions]
        case "paddle":
            return [("paddle", "fp32"), ("paddle", "int8")]
    return []


def backends_of(step: str, variant: str, params: Params) -> list[str]:
    """Those that the stage may look up by name. A step of the user's own may use any."""
    is_a_file = bool(framework_of(params.model.source))
    floats = ["onnxruntime"] * is_a_file + params.measure.runtimes
    match step:
        case "prune" | "partition_latency":
            names = ["onnxruntime"]
        case "reference":
            names = floats if is_a_file else ["onnxruntime", "torch", *floats]
        case "search" | "search_accuracy":
            names = _searched(params)
        case "accuracy" | "latency":
            names = floats + [
                runtime
                for maker in _MAKERS
                for each in getattr(params, maker).variants
                for runtime, _ in models_of(maker, each, params)
                if variant in ("", each)
            ]
            names += ["onnxruntime"] if step == "accuracy" else _searched(params)
        case _:
            names = [runtime for runtime, _ in models_of(step, variant, params)] or [*BACKENDS]
    return list(dict.fromkeys(names))


def _searched(params: Params) -> list[str]:
    on_gpu = ["tensorrt"] * (params.measure.device != "cpu")
    return [] if params.search.is_off() else ["onnxruntime", *params.measure.runtimes, *on_gpu]


def _int8_backends(variant: str, params: Params) -> list[str]:
    if params.quantize.backends:
        return params.quantize.backends
    engine, runtimes = params.engine, params.measure.runtimes
    builds = variant in engine.variants and "int8" in engine.precisions
    on_cpu = [name for name in runtimes if name in INT8_BACKENDS] or ["onnxruntime"]
    return on_cpu + ["tensorrt"] * (builds and params.measure.device != "cpu")
