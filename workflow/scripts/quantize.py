"""Write one variant's int8 graphs, under the accuracy guard."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.artifact import Artifact
from pareflow.models.metadata import read_card
from pareflow.quantize.cache import CACHE, Cache, details_of
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.quantizer import quantize


def write_graphs(step: Step) -> list[Artifact]:
    # So that this folder alone is enough to build engines from, on any host.
    for file in (cache := step.input("calibrate") / CACHE, details_of(cache)):
        shutil.copyfile(file, step.output / file.name)
    params, model = step.params.quantize, step.artifact("export")
    photographs = Crops.load(step.photographs("calibration")).at(
        read_card(model.file).preprocessing
    )
    config = QuantizeConfig(backends=step.backends, target=params.target, max_loss=params.max_loss)
    return quantize(model, photographs, config, step.output, Cache.read(cache))


run_step(write_graphs)
