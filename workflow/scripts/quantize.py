"""Write one variant's int8 and float16 graphs, under the accuracy guard."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.card import ONNX
from pareflow.quantize.cache import CACHE, details_of
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.quantizer import quantize


def write_graphs(step: Step) -> None:
    # So that this folder alone is enough to build engines from, on any host.
    for file in (cache := step.input("calibrate") / CACHE, details_of(cache)):
        shutil.copyfile(file, step.output / file.name)
    quantize(
        FloatModel.load(step.input("export") / ONNX),
        cache,
        Crops.load(step.input("data") / "calibration"),
        step.output,
        target=step.params.quantize.target,
        max_loss=step.params.quantize.max_loss,
        threads=step.threads,
    )


run_step(write_graphs)
