"""Installing the builds of torch, ONNX Runtime and TensorRT that suit the driver and GPU."""
