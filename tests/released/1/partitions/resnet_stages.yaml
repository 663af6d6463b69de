# Cuts by PyTorch module path, which holds for every variant. Tensor and node names work too:
# `pareflow split MODEL.onnx --list` shows them.
version: 1
cuts:
  - [layer2.0]
  - [layer3]
