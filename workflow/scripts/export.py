"""Export one variant to ONNX, and check the result against PyTorch."""

from pareflow.flow.step import Step, run_step
from pareflow.models.card import ONNX
from pareflow.models.checkpoint import load_checkpoint
from pareflow.models.export import export_onnx


def export(step: Step) -> None:
    export_onnx(load_checkpoint(step.input("prune")), step.output / ONNX)


run_step(export)
