"""A classifier as one ONNX file that carries its card."""

from pathlib import Path

from onnx import ModelProto

from pareflow.graph.files import write_onnx
from pareflow.models.classifier import Classifier
from pareflow.models.from_torch import TensorNames, convert
from pareflow.models.metadata import with_card


def export_onnx(model: Classifier, file: Path) -> None:
    """Write `file` only if ONNX Runtime matches PyTorch."""
    write_onnx(exported(model), file)


def exported(
    model: Classifier, inputs: TensorNames = None, outputs: TensorNames = None
) -> ModelProto:
    names = inputs or "images", outputs or "scores"
    converted = convert(model.module, lambda n: [model.example(n)], model.card.source, *names)
    return with_card(converted, model.card)
