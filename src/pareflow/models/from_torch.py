"""PyTorch to ONNX: one file with a free batch size, checked against PyTorch."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx import ModelProto
from torch import nn
from torch.utils._pytree import tree_leaves

from pareflow.arrays import Arrays
from pareflow.errors import PareflowError, explaining, first_line
from pareflow.graph.files import write_onnx
from pareflow.images.synthetic import made_up
from pareflow.models.matching import BATCH_SIZES, require_match
from pareflow.models.tidying import OPSET, InputShapes, as_shapes, default_names, tidied

TensorNames = str | Sequence[str] | None


def torch2onnx(
    model: nn.Module,
    input_shape: InputShapes,
    onnx_path: str | os.PathLike[str],
    input_names: TensorNames = None,
    output_names: TensorNames = None,
) -> Path:
    """Export `model` in eval mode and float32, and leave it as it was.

    `input_shape` starts with a batch size, which is left free: `(1, 3, 224, 224)`. Several inputs
    are a list of shapes. The file is written only if ONNX Runtime matches PyTorch.
    """
    if not isinstance(model, nn.Module):
        raise PareflowError(f"The model is a {type(model).__name__}, not a torch.nn.Module.")
    if isinstance(model, torch.jit.ScriptModule):
        raise PareflowError(
            "PyTorch no longer exports TorchScript. Give the module that it came from."
        )
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    shapes = as_shapes(input_shape)

    def example(batch: int) -> list[torch.Tensor]:
        return [
            torch.from_numpy(made_up((batch, *shape[1:]), seed=3 * index + batch, span=(0, 1)))
            for index, shape in enumerate(shapes)
        ]

    module = deepcopy(model).cpu().float().eval()
    exported = convert(module, example, type(model).__name__, input_names, output_names)
    return write_onnx(exported, Path(onnx_path))


def convert(
    module: nn.Module,
    example: Callable[[int], list[torch.Tensor]],
    subject: str,
    input_names: TensorNames,
    output_names: TensorNames,
) -> ModelProto:
    """`example` gives inputs of a batch size."""
    traced = example(2)  # a batch of 1 would be taken as fixed
    inputs, outputs = len(traced), len(_outputs(module, traced, subject))
    try:
        with _quiet():
            program = torch.onnx.export(
                module,
                tuple(traced),
                input_names=_named(input_names, "input", inputs),
                output_names=_named(output_names, "output", outputs),
                dynamic_shapes=_free_batches(traced, module),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise PareflowError(f"PyTorch could not export {subject}: {cause}.") from error
    assert program is not None
    _name_the_batch(program.model)
    exported = tidied(program.model)
    require_match(
        exported,
        lambda arrays: _outputs(module, list(map(torch.tensor, arrays)), subject),
        [[tensor.numpy() for tensor in example(batch)] for batch in BATCH_SIZES],
        subject=subject,
        framework="PyTorch",
    )
    return exported


def _outputs(module: nn.Module, inputs: list[torch.Tensor], subject: str) -> Arrays:
    shapes = " and ".join(str(list(tensor.shape)) for tensor in inputs)
    advice = "A shape starts with the batch size, as (1, 3, 224, 224) does."
    with explaining(f"{subject} does not run on {shapes}", advice), torch.no_grad():
        leaves = tree_leaves(module(*inputs))
    return [leaf.numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _named(given: TensorNames, kind: str, count: int) -> list[str]:
    if given is None:
        return default_names(kind, count)
    names = [given] if isinstance(given, str) else list(given)
    if len(set(names)) != count or len(names) != count:
        raise PareflowError(f"The model has {count} {kind}(s). Give that many names, not {names}.")
    return names


def _free_batches(inputs: list[torch.Tensor], module: nn.Module) -> Any:
    """By tensor and not by position, so that `forward(*inputs)` works too."""
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: torch.export.Dim.AUTO}
    return shapes.dynamic_shapes(module, tuple(inputs))


def _name_the_batch(model: ir.Model) -> None:
    firsts = {value.shape[0] for value in model.graph.inputs if value.shape is not None}
    symbols = {size for size in firsts if not isinstance(size, int)}
    made = (value for node in model.graph.all_nodes() for value in node.outputs)
    for value in (*model.graph.inputs, *made):
        if value.shape is not None:
            value.shape = ir.Shape(["batch" if size in symbols else size for size in value.shape])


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
