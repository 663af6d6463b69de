"""Where models come from, how they are stored, and their export to ONNX."""
