"""Find the range of every tensor of one variant, and write the calibration cache."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.machine import allowed_threads
from pareflow.quantize.cache import CACHE
from pareflow.quantize.calibration import calibrate
from pareflow.quantize.config import CalibrationConfig
from pareflow.quantize.float_model import FloatModel


def write_cache(step: Step) -> None:
    model = FloatModel.load(step.artifact("export").file)
    config = CalibrationConfig.of(step.params.quantize)
    photographs = Crops.load(step.photographs("calibration")).at(model.preprocessing)
    calibrate(model, photographs.fit, config, allowed_threads()).write(step.output / CACHE)


run_step(write_cache)
