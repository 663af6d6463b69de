"""The latency that pareflow reports for a runtime is within 3% of a bare loop's."""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pareflow.backends.openvino.library import openvino_core
from pareflow.machine import usable_cores
from pareflow.measure.config import LatencyConfig
from pareflow.measure.latency import time_artifacts
from pareflow.measure.statistics import speedup
from pareflow.models.artifact import Artifact
from pareflow.models.export import export_onnx
from pareflow.models.loading import load_model
from pareflow.prune.config import PruneConfig
from pareflow.prune.shrinking import shrink

TARGET = 0.03
SECONDS = 1.0


def bare_onnx_runtime(file: Path, images: Any) -> Callable[[], object]:
    import onnxruntime  # after pareflow, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    (scores,) = session.run(None, {"images": images})
    binding = session.io_binding()
    binding.bind_cpu_input("images", images)
    binding.bind_ortvalue_output("scores", onnxruntime.OrtValue.ortvalue_from_numpy(scores))
    return partial(session.run_with_iobinding, binding)


def bare_openvino(file: Path, images: Any) -> Callable[[], object]:
    core = openvino_core()  # only so that its telemetry is off
    (model := core.read_model(file)).reshape(list(images.shape))
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    request.get_input_tensor().data[...] = images
    return partial(request.infer, share_outputs=True)


BARE = {"onnxruntime": bare_onnx_runtime, "openvino": bare_openvino}


def bare_loop(runtime: str, file: Path, shape: tuple[int, ...]) -> float:
    """Median milliseconds, with none of pareflow's code: bound buffers, back-to-back calls."""
    call = BARE[runtime](file, np.random.default_rng(0).standard_normal((1, *shape), np.float32))
    samples, end = [], time.perf_counter() + 1.25 * SECONDS
    while (start := time.perf_counter()) < end:
        call()
        samples.append(time.perf_counter() - start)
    return 1000 * float(np.median(samples[len(samples) // 5 :]))


def ours(runtime: str, file: Path, shape: tuple[int, ...]) -> float:
    model = Artifact("model", runtime, "fp32", file, shape=shape)
    config = LatencyConfig(batch_sizes=[1], seconds=SECONDS)
    return time_artifacts([model], "model", config, "cpu").timings[0].percentile(50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="timm:resnet18.tv_in1k")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--runtimes", nargs="+", choices=BARE, default=list(BARE))
    arguments = parser.parse_args()
    model = load_model(arguments.source)
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for runtime, ratio in itertools.product(arguments.runtimes, (0, 0.5, 0.9)):
            pruned, _ = shrink(model, PruneConfig(ratio=ratio, repair="none"), None)
            export_onnx(pruned, file := Path(folder, "model.onnx"))
            case = runtime, file, model.card.preprocessing.shape
            pairs = np.array([(ours(*case), bare_loop(*case)) for _ in range(arguments.pairs)])
            # Each pair's own ratio, so that the machine's drift cancels.
            excess = speedup(pairs[:, :1] / pairs[:, 1:], np.ones((len(pairs), 1)))
            print(
                f"{runtime}, ratio {ratio}: ours {np.median(pairs[:, 0]):.3f} ms, bare "
                f"{np.median(pairs[:, 1]):.3f} ms, ours/bare {excess.value:.3f} "
                f"({excess.low:.3f} to {excess.high:.3f})"
            )
            worst = max(worst, abs(excess.value - 1))
    print(f"largest difference {worst:.1%} (target: at most {TARGET:.0%})")
    sys.exit(worst > TARGET)


if __name__ == "__main__":
    main()
