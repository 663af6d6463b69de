"""The runtimes. Each has a folder of its name, which is imported only when it is used."""

from typing import NamedTuple


class Traits(NamedTuple):
    title: str
    libraries: tuple[str, ...] = ()  # their versions are its part of the host's fingerprint
    floats: bool = False  # it runs a float model as it is, and so may be in `measure.runtimes`
    int8: bool = False  # its `int8.py` says how `quantize` is to make its graph


_TENSORRT = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx-cu12", "tensorrt-rtx-cu13")

BACKENDS = {
    "onnxruntime": Traits(
        "ONNX Runtime", ("onnxruntime", "onnxruntime-gpu"), floats=True, int8=True
    ),
    "openvino": Traits("OpenVINO", ("openvino",), floats=True, int8=True),
    "torch": Traits("PyTorch", ("torch",), floats=True),
    "tensorrt": Traits("TensorRT", _TENSORRT, int8=True),
    "paddle": Traits("PaddlePaddle"),
}
FLOAT_BACKENDS = tuple(name for name, traits in BACKENDS.items() if traits.floats)
INT8_BACKENDS = tuple(name for name, traits in BACKENDS.items() if traits.int8)
