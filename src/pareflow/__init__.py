"""Shrink a vision model, time it on this machine, and see what that costs in accuracy."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pareflow.backends.predictor import Predictor as Predictor
    from pareflow.backends.tensorrt.convert import onnx2trt as onnx2trt
    from pareflow.backends.tensorrt.inference import InferenceTRT as InferenceTRT
    from pareflow.measure.stopwatch import Stopwatch as Stopwatch
    from pareflow.models.from_fastai import fastai2onnx as fastai2onnx
    from pareflow.models.from_keras import keras2onnx as keras2onnx
    from pareflow.models.from_torch import torch2onnx as torch2onnx
    from pareflow.partition.chain import PartitionedModel as PartitionedModel
    from pareflow.quantize.calibration import Calibration as Calibration


# Both report usage to their makers unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use: every step imports this file, and must not come to depend on these.
_HOMES = {
    "Calibration": "pareflow.quantize.calibration",
    "InferenceTRT": "pareflow.backends.tensorrt.inference",
    "PartitionedModel": "pareflow.partition.chain",
    "Predictor": "pareflow.backends.predictor",
    "Stopwatch": "pareflow.measure.stopwatch",
    "fastai2onnx": "pareflow.models.from_fastai",
    "keras2onnx": "pareflow.models.from_keras",
    "onnx2trt": "pareflow.backends.tensorrt.convert",
    "torch2onnx": "pareflow.models.from_torch",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
