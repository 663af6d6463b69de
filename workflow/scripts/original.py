"""Export the unpruned model, the baseline of every speed-up."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.models.artifact import Artifact, exported_artifact
from pareflow.models.card import ONNX, why_no_module


def original(step: Step) -> list[Artifact]:
    checkpoint, file = step.input("model"), step.output / ONNX
    if why_no_module(checkpoint):
        shutil.copyfile(checkpoint / ONNX, file)
    else:
        from pareflow.models.checkpoint import load_checkpoint
        from pareflow.models.export import export_onnx

        export_onnx(load_checkpoint(checkpoint), file)
    return [exported_artifact(checkpoint, folder=step.output)]


run_step(original)
