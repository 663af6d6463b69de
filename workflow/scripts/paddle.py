"""Convert one variant for PaddlePaddle, and quantize it with PaddleSlim."""

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.paddle.quantizer import build_paddle
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.artifact import Artifact


def paddle(step: Step) -> list[Artifact]:
    photographs = Crops.load(step.photographs("calibration"))
    config = PaddleConfig.of(step.params.paddle)
    return build_paddle(step.artifact("export"), photographs, config, step.output)


run_step(paddle)
