"""Export one variant to ONNX, and check the result against PyTorch."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.models.artifact import Artifact, exported_artifact
from pareflow.models.card import DESCRIPTION, ONNX


def export(step: Step) -> list[Artifact]:
    checkpoint, file = step.input("prune"), step.output / ONNX
    if step.digest(checkpoint / DESCRIPTION) == step.digest(step.input("model") / DESCRIPTION):
        shutil.copyfile(step.input("original") / ONNX, file)
    else:  # imported only now, so that a copy does not wait for torch
        from pareflow.models.checkpoint import load_checkpoint
        from pareflow.models.export import export_onnx

        export_onnx(load_checkpoint(checkpoint), file)
    return [exported_artifact(checkpoint, step.variant, step.output)]


run_step(export)
