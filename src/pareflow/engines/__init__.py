"""Building TensorRT engines and checking them. `runtimes/tensorrt/` runs them."""
