"""OpenVINO, on the CPU. It reads ONNX files, with no conversion."""
