"""`pareflow doctor --self-test`: build a small engine in each precision, and run it."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from pareflow.backends.tensorrt.check import Reference
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.convert import Converter
from pareflow.backends.tensorrt.inference import InferenceTRT
from pareflow.backends.tensorrt.inputs import made_up_inputs
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.images.synthetic import clouds
from pareflow.quantize.calibration import Calibration

logger = logging.getLogger(__name__)

_SHAPE = (3, 32, 32)
_NETWORK = """
<ir_version: 9, opset_import: ["" : 18]>
self_test (float[batch, 3, 32, 32] images) => (float[batch, 10] scores) {
    a = Conv <pads = [1, 1, 1, 1]> (images, first)
    b = Relu(a)
    c = Conv <pads = [1, 1, 1, 1]> (b, second)
    d = Add(c, b)
    e = Relu(d)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    scores = Gemm <transB = 1> (g, last)
}
"""


def small_network() -> ModelProto:
    model, random = onnx.parser.parse_model(_NETWORK), np.random.default_rng(0)
    for name, shape in {"first": (32, 3, 3, 3), "second": (32, 32, 3, 3), "last": (10, 32)}.items():
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


def self_test(device: int) -> None:
    """Raises at the first failure, or where engines cannot run."""
    config = BuildConfig(batch_sizes=[1, 4], device=device, optimization_level=0)
    toolchain = Toolchain.that_runs(config)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        onnx.save(small_network(), file := folder / "model.onnx")
        calibration = Calibration(
            range(32), lambda seed: 4 * clouds(_SHAPE, seed) - 2, _SHAPE, folder / "cache"
        )
        converter = Converter(file, calibration, toolchain)
        for precision in ("fp32", "fp16", "int8"):
            record = converter.build(engine := folder / f"{precision}.engine", precision)
            reference = Reference(file, record.signature, precision, threads=1)
            with InferenceTRT(engine, device) as runner:
                # Within a profile, beyond all of them, and back; judged only after the last.
                batches = [
                    made_up_inputs(record.signature, size, None, {}, seed)
                    for seed, size in enumerate((3, 3, 3, 11, 1, 4))
                ]
                results = [runner.run(inputs) for inputs in batches]
            for inputs, outputs in zip(batches, results, strict=True):
                reference.judge(len(inputs[0]), inputs, outputs)
            logger.info("%s passed on %s", precision, toolchain.fingerprint)
