"""What a multiply-accumulate of each layer costs in a runtime on this host."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pareflow.backends.registry import open_artifact
from pareflow.models.artifact import Artifact, onnx_artifact
from pareflow.prune.space import LayerCost, Product, SearchSpace, Subnet

_PRODUCTS = ("Conv", "Convolution", "FullyConnected", "Gemm", "GroupConvolution", "MatMul")
_QUICKEST = 0.001  # ms, which is as finely as a runtime tells
_READ = 16  # channels, into which each product's output is read


def measured_time(
    space: SearchSpace, batch: int, threads: int, build: Callable[[Path], Artifact] = onnx_artifact
) -> Callable[[SearchSpace], LayerCost]:
    """Milliseconds, for `space` at any scale. `build` says how a float graph is to be run.

    Each layer is timed whole and factored at a middling rank, then scaled by its MACs.
    """
    probes = {}
    for name, ranks in space.ranks.items():
        probes[name, False] = space.products(name, Subnet())
        if ranks:
            probes[name, True] = space.products(name, Subnet(ranks={name: ranks[len(ranks) // 2]}))
    distinct = sorted({product for products in probes.values() for product in products})
    times = dict(zip(distinct, _profile(distinct, batch, threads, build), strict=True))
    rates = {key: [times[p] / p.macs for p in products] for key, products in probes.items()}

    def time(scaled: SearchSpace, name: str, subnet: Subnet) -> float:
        products = scaled.products(name, subnet)  # none in a block that is dropped
        pairs = zip(products, rates[name, name in subnet.ranks], strict=False)
        return sum(product.macs * rate for product, rate in pairs)

    return lambda scaled: partial(time, scaled)


def _profile(
    products: Sequence[Product], batch: int, threads: int, build: Callable[[Path], Artifact]
) -> list[float]:
    """The time in each one's kernel.

    The profiler, unlike a stopwatch, leaves out the changes of layout around a lone convolution,
    which it does not pay inside a network. Another reads each, so that it writes as it would there.
    """
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> probes () => () {}')
    graph, random, feeds = model.graph, np.random.default_rng(0), []

    def add(operator: str, x: str, y: str, shape: tuple[int, ...], **attributes: Any) -> None:
        weight = random.standard_normal(shape, np.float32)
        graph.initializer.append(numpy_helper.from_array(weight, f"{y}weight"))
        graph.node.append(helper.make_node(operator, [x, f"{y}weight"], [y], y, **attributes))

    for index, (inputs, outputs, groups, kernel, size) in enumerate(products):
        x, y, z = f"x{index}", f"y{index}_", f"z{index}_"
        if size == kernel == (1, 1) and groups == 1:
            shape: tuple[int, ...] = batch, inputs
            add("MatMul", x, y, (inputs, outputs))
            add("MatMul", y, z, (outputs, _READ))
        else:
            shape = batch, inputs, size[0] + kernel[0] - 1, size[1] + kernel[1] - 1
            add("Conv", x, y, (outputs, inputs // groups, *kernel), group=groups)
            add("Conv", y, z, (_READ, outputs, 1, 1))
        feeds.append(random.standard_normal(shape, np.float32))
        graph.input.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, shape))
        graph.output.append(helper.make_tensor_value_info(z, onnx.TensorProto.FLOAT, None))

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, file := Path(folder, "probes.onnx"))
        with open_artifact(build(file), threads, "cpu") as runner:
            nodes = [node for node in runner.profile(feeds) if node.operator in _PRODUCTS]
    times = {node.node.partition("_")[0]: max(node.ms, _QUICKEST) for node in nodes}
    # A runtime may tell nothing of a product, or of any, which then gets the rate of the others.
    told = {each: times[f"y{n}"] for n, each in enumerate(products) if f"y{n}" in times}
    rate = sum(told.values()) / sum(each.macs for each in told) if told else 1e-9
    return [told.get(each, rate * each.macs) for each in products]
