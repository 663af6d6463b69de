"""Export the unpruned model, the baseline of every speed-up."""

from pareflow.flow.step import Step, run_step
from pareflow.models.card import ONNX
from pareflow.models.checkpoint import load_checkpoint
from pareflow.models.export import export_onnx


def original(step: Step) -> None:
    export_onnx(load_checkpoint(step.input("model")), step.output / ONNX)


run_step(original)
