"""TensorRT: building engines, checking them and running them."""
