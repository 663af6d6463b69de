"""Quantizing a small model, in whole or in part."""

from onnx import numpy_helper

from pareflow.models.artifact import onnx_artifact
from pareflow.quantize.calibration import calibrate
from pareflow.quantize.candidates import Prepared
from pareflow.quantize.config import CalibrationConfig, QuantizeConfig
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.quantizer import quantize
from pareflow.quantize.record import Quantization


def quantized(file, crops, **options):
    """Writes beside `file`."""
    quantize(onnx_artifact(file), crops, QuantizeConfig(**options), file.parent)
    return Quantization.load(file.parent)


def prepared(file, crops):
    source = FloatModel.load(file)
    ranges = calibrate(source, crops.fit, CalibrationConfig(), 1).ranges
    return Prepared(source.model, ranges, crops.fit, 1)


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
