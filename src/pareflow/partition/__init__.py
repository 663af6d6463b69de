"""Splitting an ONNX model into parts, and proving that they equal the whole. Needs no torch."""
