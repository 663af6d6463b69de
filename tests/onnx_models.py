"""Small ONNX models, built by hand as another exporter might have."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

CLASSES = 10


class Builder:
    """Tensors are (name, channels)."""

    def __init__(self, seed=0, shape=("batch", 3, 16, 16), dtype=TensorProto.FLOAT):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        self.input = helper.make_tensor_value_info("pixels", dtype, shape)
        self.images = "pixels", 3

    def constant(self, values, name=None, dtype=np.float32):
        name = name or f"constant {len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name, None

    def op(self, operator, *inputs, channels=None, **attributes):
        name = f"{operator}: {len(self.nodes)}"  # as awkward as a name may be
        self.nodes.append(helper.make_node(operator, [x[0] for x in inputs], [name], **attributes))
        return name, channels or inputs[0][1]

    def conv(self, x, channels, kernel=3, groups=1, gains=1, name=None, **attributes):
        """`gains` multiplies the weight."""
        shape = channels, x[1] // groups, kernel, kernel
        weight = self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) * gains
        weight = self.constant(weight, name and f"{name}.weight")
        pads = [kernel // 2] * 4
        return self.op("Conv", x, weight, channels=channels, group=groups, pads=pads, **attributes)

    def norm(self, x):
        statistics = [self.constant(self.random.uniform(0.5, 1.5, x[1])) for _ in range(4)]
        return self.op("BatchNormalization", x, *statistics)

    def head(self, x, operator="Gemm"):
        flat = self.op("Flatten", self.op("GlobalAveragePool", x))
        weight = self.random.normal(0, 1, (x[1], CLASSES))
        return self.op(operator, flat, self.constant(weight, "fc.weight"), channels=CLASSES)

    def save(self, file, *outputs, opset=18, ir_version=9):
        """Outputs are float, or (name, channels, type)."""
        results = [helper.make_tensor_value_info(x[0], (*x, 1)[2], None) for x in outputs]
        # IR 3 lists the weights as inputs too.
        weights = [
            helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in self.constants
        ]
        inputs = [self.input, *(weights if ir_version < 4 else [])]
        graph = helper.make_graph(self.nodes, "model", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        onnx.save(onnx.shape_inference.infer_shapes(model), file)
        return file


def resnet(b, x=None):
    """Five convolutions, with a plain shortcut and a projected one."""
    x = b.op("Relu", b.norm(b.conv(x or b.images, 16, name="stem")))
    x = b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = b.op("Relu", b.op("Add", b.conv(x, 16, name="plain"), x))
    branch = b.conv(b.op("Relu", b.conv(x, 24, name="first")), 24, name="second")
    return b.op("Relu", b.op("Add", b.conv(x, 24, kernel=1, name="shortcut"), branch))


def run(model, inputs, simulated=False):
    """In a plain session."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if simulated:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: inputs})


def error(actual, expected):
    """By root mean square, as a share of the expected values."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
