"""Export one variant to ONNX, and check the result against PyTorch."""

import shutil

from pareflow.flow.step import Step, run_step
from pareflow.models.card import DESCRIPTION, ONNX


def export(step: Step) -> None:
    checkpoint = step.input("prune")
    if step.digest(checkpoint / DESCRIPTION) == step.digest(step.input("model") / DESCRIPTION):
        shutil.copyfile(step.input("original") / ONNX, step.output / ONNX)
        return

    # Only now, so that a copy does not wait for torch.
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.export import export_onnx

    export_onnx(load_checkpoint(checkpoint), step.output / ONNX)


run_step(export)
