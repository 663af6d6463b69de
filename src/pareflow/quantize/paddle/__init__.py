"""Post-training quantization by PaddleSlim."""
