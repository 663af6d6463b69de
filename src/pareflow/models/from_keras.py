"""Keras 3 to ONNX, in the model's own layout, checked against Keras."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx import ModelProto

from pareflow.arrays import Arrays
from pareflow.errors import PareflowError, explaining, first_line
from pareflow.graph.files import write_onnx
from pareflow.images.synthetic import made_up
from pareflow.models.files import require_file
from pareflow.models.matching import BATCH_SIZES, require_match
from pareflow.models.tidying import OPSET, InputShapes, as_shapes, default_names, tidied

_TOLERANCE = 5e-3  # Keras may be computing on a GPU, in TF32


def keras2onnx(
    model: Any,
    input_shape: InputShapes | None,
    onnx_path: str | os.PathLike[str],
    *,
    trust: bool = False,
) -> Path:
    """Export a Keras model, or a `.keras` or `.h5` file, with a free batch size.

    `input_shape` is None for the model's own; its batch size may be left out. `trust` lets a file
    run the code of its Lambda layers. The file is written only if ONNX Runtime matches Keras.
    """
    if isinstance(model, str | os.PathLike):
        model = load_keras(Path(model), trust=trust)
    return write_onnx(keras_to_onnx(model, input_shape), Path(onnx_path))


def load_keras(file: Path, *, trust: bool) -> Any:
    require_file(file)
    # A file runs on any backend, and this is the one that pareflow installs.
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ.setdefault("KERAS_TORCH_DEVICE", "cpu")
    keras = _keras()
    try:
        return keras.saving.load_model(file, compile=False, safe_mode=not trust)
    except Exception as error:  # a file can fail in any layer's constructor
        if not trust and "safe_mode" in str(error):
            raise PareflowError(
                f"{file} holds code that would run as it loads. If you trust it, say so with "
                "trust=True, --trust or `model.trust: true`."
            ) from error
        raise PareflowError(f"Keras cannot load {file}: {first_line(error)}.") from error


def keras_to_onnx(model: Any, input_shape: InputShapes | None) -> ModelProto:
    keras = _keras()
    if not isinstance(model, keras.Model):
        raise PareflowError(f"The model is a {type(model).__name__}, not a Keras 3 model.")
    specs = _input_specs(model, input_shape)

    def nested(flat: Sequence[Any]) -> Any:
        if len(flat) > 1 and getattr(model, "inputs", None):
            return keras.tree.pack_sequence_as(model.input, list(flat))
        return flat[0] if len(flat) == 1 else list(flat)

    def predict(arrays: Arrays) -> Arrays:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        with explaining(f"{model.name} does not run on {shapes}"):
            return list(keras.tree.flatten(model.predict_on_batch(nested(arrays))))

    # A model that rescales inside wants 0 to 255, and would hardly respond to 0 to 1.
    examples = [
        [
            made_up((batch, *spec.shape[1:]), spec.dtype, seed=index, span=(0, top))
            for index, spec in enumerate(specs)
        ]
        for batch, top in zip(BATCH_SIZES, (255, 1), strict=True)
    ]
    predict(examples[0])  # for its message
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder, "model.onnx")
        with explaining(f"Keras could not export {model.name}"):  # or its backend lacks a package
            # Its exporter would take augmentation layers to be training.
            inputs = [keras.Input(s.shape[1:], dtype=s.dtype, name=s.name) for s in specs]
            outputs = model(nested(inputs), training=False)
            flat = keras.Model(inputs, keras.tree.flatten(outputs))
            flat.predict_on_batch(examples[0])  # it exports only a model that has been called
            flat.export(str(file), "onnx", False, opset_version=OPSET)
        converted = ir.load(file)
        _name_outputs(converted, sorted(outputs) if isinstance(outputs, dict) else [])
        _subtract_by_adding(converted)
        exported = tidied(converted)
    require_match(
        exported, predict, examples, subject=model.name, framework="Keras", tolerance=_TOLERANCE
    )
    return exported


def _keras() -> Any:
    advice = "Install pareflow's `keras` extra."
    with explaining("Keras cannot be imported", advice, kind=ImportError):
        import keras
    return keras


def _input_specs(model: Any, input_shape: InputShapes | None) -> list[Any]:
    declared = getattr(model, "inputs", None) or []  # a subclassed model declares none
    shapes = (
        [list(each.shape) for each in declared] if input_shape is None else as_shapes(input_shape)
    )
    if not shapes or any(None in shape[1:] for shape in shapes):
        raise PareflowError(f"{model.name} does not fix the size of its input. Give one.")
    if declared and len(declared) != len(shapes):
        raise PareflowError(f"{model.name} has {len(declared)} input(s). Give a shape for each.")
    specs = []
    for shape, known in zip(shapes, declared or [None] * len(shapes), strict=True):
        sizes = shape if known is not None and len(shape) < len(known.shape) else shape[1:]
        described = {"dtype": known.dtype, "name": known.name} if known is not None else {}
        specs.append(_keras().InputSpec(shape=(None, *sizes), **{"dtype": "float32", **described}))
    return specs


def _name_outputs(model: ir.Model, keys: list[str]) -> None:
    """They arrive named by number."""
    outputs = list(model.graph.outputs)
    names = keys if len(keys) == len(outputs) else default_names("output", len(outputs))
    for output, name in zip(outputs, names, strict=True):
        output.name = name


def _subtract_by_adding(model: ir.Model) -> None:
    """BatchNorm arrives as Sub, Mul and Add, and runtimes fold only the last two into a Conv."""
    for node in list(model.graph):
        if node.op_type == "Sub" and (mean := node.inputs[1]) and mean.is_initializer():
            model.graph.insert_before(node, negation := ir.node("Neg", [mean]))
            node.op_type = "Add"
            node.replace_input_with(1, negation.outputs[0])
