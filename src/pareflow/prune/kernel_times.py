"""What a multiply-accumulate of each layer costs in ONNX Runtime on this host."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pareflow.graph.sessions import kernel_times, load_session, profiling, session_options
from pareflow.prune.space import LayerCost, Plan, Product, Space

_RUNS = 15


def measured_time(space: Space, batch: int, threads: int) -> LayerCost:
    """Each layer is timed whole and factored at a middling rank, then scaled by its MACs."""
    probes = {}
    for name, ranks in space.ranks.items():
        probes[name, False] = space.products(name, Plan())
        if ranks:
            probes[name, True] = space.products(name, Plan(ranks={name: ranks[len(ranks) // 2]}))
    distinct = sorted({product for products in probes.values() for product in products})
    times = dict(zip(distinct, _profile(distinct, batch, threads), strict=True))
    rates = {key: [times[p] / p.macs for p in products] for key, products in probes.items()}

    def time(name: str, plan: Plan) -> float:
        pairs = zip(space.products(name, plan), rates[name, name in plan.ranks], strict=True)
        return sum(product.macs * rate for product, rate in pairs)

    return time


def _profile(products: Sequence[Product], batch: int, threads: int) -> list[float]:
    """Microseconds in each one's kernel.

    The profiler, unlike a stopwatch, leaves out the changes of layout around a lone convolution,
    which it does not pay inside a network.
    """
    random = np.random.default_rng(0)
    nodes, weights, feeds = [], [], {}
    for index, (inputs, outputs, groups, kernel, size) in enumerate(products):
        x, w, y = f"x{index}", f"w{index}", f"y{index}_"
        if size == kernel == (1, 1) and groups == 1:
            nodes.append(helper.make_node("MatMul", [x, w], [y], y))
            shapes: tuple[tuple[int, ...], ...] = (batch, inputs), (inputs, outputs)
        else:
            nodes.append(helper.make_node("Conv", [x, w], [y], y, group=groups))
            padded = (size[0] + kernel[0] - 1, size[1] + kernel[1] - 1)
            shapes = (batch, inputs, *padded), (outputs, inputs // groups, *kernel)
        feeds[x], weight = (random.standard_normal(shape, np.float32) for shape in shapes)
        weights.append(numpy_helper.from_array(weight, w))
    graph = helper.make_graph(
        nodes,
        "probes",
        [
            helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, v.shape)
            for x, v in feeds.items()
        ],
        [helper.make_tensor_value_info(n.name, onnx.TensorProto.FLOAT, None) for n in nodes],
        weights,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])

    with profiling(options := session_options(threads)):
        session, durations = load_session(model, options), defaultdict(list)
        for _ in range(_RUNS):
            session.run(None, feeds)
        for node, _, microseconds in kernel_times(session):
            durations[node.partition("_")[0]].append(max(microseconds, 1))
    return [statistics.median(durations[f"y{index}"]) for index in range(len(products))]
