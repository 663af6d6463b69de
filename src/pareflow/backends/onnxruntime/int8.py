"""int8 for ONNX Runtime on a CPU."""

from pareflow.quantize.scheme import Scheme

INT8_ONNX = "model.int8.onnx"
SCHEME = Scheme(INT8_ONNX)
