"""Find the range of every tensor of one variant, and write the calibration cache."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.card import ONNX
from pareflow.quantize.cache import CACHE
from pareflow.quantize.calibration import Ranging, calibrate
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.photographs import divide


def write_cache(step: Step) -> None:
    params = step.params.quantize
    fitting, _ = divide(Crops.load(step.input("data") / "calibration"))
    cache = calibrate(
        FloatModel.load(step.input("export") / ONNX),
        fitting,
        Ranging(params.method, params.percentile, params.tensorrt_version),
        step.threads,
    )
    cache.write(step.output / CACHE)


run_step(write_cache)
