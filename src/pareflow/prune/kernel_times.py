"""What a multiply-accumulate of each layer costs in ONNX Runtime on this host."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pareflow.graph.sessions import kernel_times, load_session, profiling, session_options
from pareflow.prune.space import LayerCost, Product, SearchSpace, Subnet

_RUNS = 15


def measured_time(
    space: SearchSpace, batch: int, threads: int
) -> Callable[[SearchSpace], LayerCost]:
    """For `space` at any scale.

    Each layer is timed whole and factored at a middling rank, then scaled by its MACs.
    """
    probes = {}
    for name, ranks in space.ranks.items():
        probes[name, False] = space.products(name, Subnet())
        if ranks:
            probes[name, True] = space.products(name, Subnet(ranks={name: ranks[len(ranks) // 2]}))
    distinct = sorted({product for products in probes.values() for product in products})
    times = dict(zip(distinct, _profile(distinct, batch, threads), strict=True))
    rates = {key: [times[p] / p.macs for p in products] for key, products in probes.items()}

    def time(scaled: SearchSpace, name: str, subnet: Subnet) -> float:
        products = scaled.products(name, subnet)  # none in a block that is dropped
        pairs = zip(products, rates[name, name in subnet.ranks], strict=False)
        return sum(product.macs * rate for product, rate in pairs)

    return lambda scaled: partial(time, scaled)


def _profile(products: Sequence[Product], batch: int, threads: int) -> list[float]:
    """Microseconds in each one's kernel.

    The profiler, unlike a stopwatch, leaves out the changes of layout around a lone convolution,
    which it does not pay inside a network.
    """
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 18]> probes () => () {}')
    graph, random, feeds = model.graph, np.random.default_rng(0), {}
    for index, (inputs, outputs, groups, kernel, size) in enumerate(products):
        x, w, y = f"x{index}", f"w{index}", f"y{index}_"
        if size == kernel == (1, 1) and groups == 1:
            graph.node.append(helper.make_node("MatMul", [x, w], [y], y))
            shapes: tuple[tuple[int, ...], ...] = (batch, inputs), (inputs, outputs)
        else:
            graph.node.append(helper.make_node("Conv", [x, w], [y], y, group=groups))
            padded = (size[0] + kernel[0] - 1, size[1] + kernel[1] - 1)
            shapes = (batch, inputs, *padded), (outputs, inputs // groups, *kernel)
        feeds[x], weight = (random.standard_normal(shape, np.float32) for shape in shapes)
        graph.initializer.append(numpy_helper.from_array(weight, w))
        graph.input.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, shapes[0]))
        graph.output.add(name=y)

    with profiling(options := session_options(threads)):
        session, durations = load_session(model, options), defaultdict(list)
        for _ in range(_RUNS):
            session.run(None, feeds)
        for node, _, microseconds in kernel_times(session):
            durations[node.partition("_")[0]].append(max(microseconds, 1))
    return [statistics.median(durations[f"y{index}"]) for index in range(len(products))]
