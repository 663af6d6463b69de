"""Export the unpruned model, the baseline of every speed-up."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.models.card import ONNX, why_no_module


def original(step: Step) -> None:
    if why_no_module(checkpoint := step.input("model")):
        shutil.copyfile(checkpoint / ONNX, step.output / ONNX)
        return

    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.export import export_onnx

    export_onnx(load_checkpoint(checkpoint), step.output / ONNX)


run_step(original)
