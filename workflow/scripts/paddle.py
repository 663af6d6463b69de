"""Convert one variant for PaddlePaddle, and quantize it with PaddleSlim."""

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.paddle.quantizer import build_paddle
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.artifact import Artifact
from pareflow.models.metadata import read_card


def paddle(step: Step) -> list[Artifact]:
    model, config = step.artifact("export"), PaddleConfig.of(step.params.paddle)
    photographs = Crops.load(step.photographs("calibration")).at(
        read_card(model.file).preprocessing
    )
    return build_paddle(model, photographs, config, step.output)


run_step(paddle)
