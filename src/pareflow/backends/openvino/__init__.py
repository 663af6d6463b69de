"""OpenVINO, on the CPU. It runs ONNX files as they are."""
