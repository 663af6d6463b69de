"""OpenVINO runs the int8 graph that is made for ONNX Runtime."""

from pareflow.backends.onnxruntime import int8

SCHEME = int8.SCHEME
