"""int8 for TensorRT."""

from pareflow.quantize.scheme import Scheme

INT8_TENSORRT, FP16_TENSORRT = "model.int8.tensorrt.onnx", "model.fp16.tensorrt.onnx"
SCHEME = Scheme(INT8_TENSORRT, "tensorrt", FP16_TENSORRT)
