"""A classifier as one ONNX file that carries its card."""

from pathlib import Path

from onnx import ModelProto

from pareflow.graph.files import write_onnx
from pareflow.models.classifier import Classifier
from pareflow.models.from_torch import Names, convert
from pareflow.models.matching import BATCH_SIZES
from pareflow.models.metadata import with_card


def export_onnx(model: Classifier, file: Path) -> None:
    """Write `file` only if ONNX Runtime matches PyTorch."""
    write_onnx(exported(model), file)


def exported(model: Classifier, inputs: Names = None, outputs: Names = None) -> ModelProto:
    examples = {batch: [model.example(batch)] for batch in (2, *BATCH_SIZES)}
    names = inputs or "images", outputs or "scores"
    return with_card(convert(model.module, examples, model.card.source, *names), model.card)
