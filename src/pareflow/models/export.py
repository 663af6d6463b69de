"""Export to one ONNX file with a free batch dimension, checked against PyTorch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import onnxscript.optimizer
import torch

from pareflow.errors import PareflowError, first_line
from pareflow.models.classifier import Classifier
from pareflow.models.metadata import MODULE_PATH, card_metadata

logger = logging.getLogger(__name__)

OPSET = 18
TOLERANCE = 1e-3  # of the largest score; float32 rounding alone is about a thousandth of this


def export_onnx(model: Classifier, file: Path) -> None:
    """Write `file`, with input `images` and output `scores`, only if it passes the check."""
    exported = _convert(model)
    onnxscript.optimizer.optimize(exported)
    _drop_debugging_notes(exported)
    exported.metadata_props.update(card_metadata(model.card))
    content = ir.to_proto(exported).SerializeToString()
    error = check_against_pytorch(content, model)
    file.write_bytes(content)
    logger.info("ONNX Runtime matches PyTorch within %.0e of the largest score", error)


def check_against_pytorch(content: bytes, model: Classifier) -> float:
    """The largest relative error, at batch sizes other than the one that was traced."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if isinstance(batch := session.get_inputs()[0].shape[0], int):
        raise PareflowError(
            f"{model.card.source} exports only at batch size {batch}. Let its code take the batch "
            "size from its input."
        )
    errors = []
    for example in (model.example(1), model.example(3)):
        with torch.no_grad():
            expected = model.module(example).numpy()
        if not np.isfinite(expected).all():
            raise PareflowError(f"{model.card.source} gives NaN or infinity. Check its weights.")
        (actual,) = session.run(None, {"images": example.numpy()})
        difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        errors.append(float(difference / max(np.abs(expected).max(), 1e-12)))
        if not errors[-1] <= TOLERANCE:
            raise PareflowError(
                f"The ONNX export of {model.card.source} differs from PyTorch by {errors[-1]:.2g} "
                f"of the largest score, at batch size {len(example)}. Its forward pass may be "
                "random, or branch on its input."
            )
    return max(errors)


def _convert(model: Classifier) -> ir.Model:
    try:
        with _quiet():
            program = torch.onnx.export(
                model.module,
                (model.example(2),),  # a traced size of 1 would be taken as fixed
                input_names=["images"],
                output_names=["scores"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise PareflowError(f"PyTorch could not export {model.card.source}: {cause}.") from error
    assert program is not None
    return program.model


def _drop_debugging_notes(model: ir.Model) -> None:
    """Stack traces would put the user's paths in the file. Each node keeps its module path."""
    for graph in model.graphs():
        graph.metadata_props.clear()
        for node in graph:
            for key in node.metadata_props.keys() - {MODULE_PATH}:
                del node.metadata_props[key]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which the user can do nothing about."""
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter.setLevel(level)
