"""Convert one variant for PaddlePaddle, and quantize it with PaddleSlim."""

from pareflow.backends.paddle.config import Options
from pareflow.backends.paddle.folders import quantize_variant
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.card import ONNX


def paddle(step: Step) -> None:
    quantize_variant(
        step.variant,
        step.input("export") / ONNX,
        Crops.load(step.input("data") / "calibration"),
        Options.of(step.params.paddle),
        step.output,
        step.threads,
    )


run_step(paddle)
