"""Graphs that some TensorRT would refuse or compute wrongly, unless they were rewritten."""

import numpy as np
import onnx
from onnx import TensorProto
from onnx_models import Builder


def reduction(file):
    """TensorRT 8 ignores the axes, and takes the mean of everything."""
    b = Builder()
    axes = b.constant([2, 3], dtype=np.int64)
    return b.save(file, b.op("ReduceMean", b.conv(b.images, 16), axes, keepdims=0))


def transposed_bytes(file):
    b = Builder(shape=("batch", 16, 16, 3), dtype=TensorProto.UINT8)
    planes = b.op("Cast", b.op("Transpose", b.images, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    return b.save(file, b.head(b.op("Relu", b.conv(planes, 16))))


def past_float16(file):
    b = Builder()
    huge = b.op("Relu", b.conv(b.op("Relu", b.conv(b.images, 16)), 16, gains=1e5))
    return b.save(file, b.head(b.op("Relu", b.conv(b.conv(huge, 16, gains=1e-5), 16))))


def transformer_block(file):
    b = Builder()
    tokens = b.op("Transpose", b.conv(b.images, 32), perm=[0, 2, 3, 1])
    unit = b.op("LayerNormalization", tokens, *(b.constant(b.random.random(32)) for _ in "ab"))
    wide = b.op("MatMul", unit, b.constant(b.random.normal(0, 0.2, (32, 32))))
    halves = b.op("Split", b.op("Gelu", wide), axis=3, num_outputs=3)
    b.nodes[-1].output.extend(["second", "third"])
    return b.save(file, halves, ("third", 10), opset=20)


def two_way(file):
    text = """<ir_version: 9, opset_import: ["" : 18]>
    g (float[n, 5] a, float[n, 5] b) => (float[n, 5] sum, int64[n] best) {
        sum = Add(a, b)
        best = ArgMax <axis = 1, keepdims = 0> (sum)
    }"""
    onnx.save(onnx.parser.parse_model(text), file)
    return file


REWRITTEN = [reduction, transposed_bytes, past_float16, transformer_block]
