"""Running TensorRT engines, and knowing which host each is for. `engines/` builds them."""
