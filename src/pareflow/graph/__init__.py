"""ONNX graphs: reading, rewriting and running them, and how far two results differ."""
