"""The plan that is as fast as asked, in ONNX Runtime on this host."""

import logging
import math
import tempfile
from functools import partial
from pathlib import Path

import torch

from pareflow.errors import PareflowError
from pareflow.measure.files import time_onnx_files
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.factored import Factored
from pareflow.models.torch_device import computing_on
from pareflow.prune.kernel_times import measured_time
from pareflow.prune.planning import Budget, Plan, Planner
from pareflow.prune.scales import Scale, at_scale
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.surgery import without_blocks, without_channels

logger = logging.getLogger(__name__)

_TRIALS = 6
_CLOSE_ENOUGH = 1.04


def for_speedup(
    planner: Planner,
    scales: list[list[Scale]],
    original: Classifier,
    wanted: float,
    batch: int,
    threads: int,
    trains: bool,
) -> Plan:
    """Kernel times say where to cut. Timing whole candidates says how deep."""
    time_in = measured_time(planner.space, batch, threads)

    def budget_at(scale: Scale, most: float) -> Budget:
        return Budget(time := time_in(planner.space_at(scale)), most, time)

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "original.onnx"), Path(folder, "candidate.onnx")]
        with computing_on("cpu"):
            export_onnx(original, files[0])

        def time_share(plan: Plan) -> float:
            stand_in = _stand_in(planner.space, plan).on("cpu")
            with computing_on("cpu"):
                export_onnx(stand_in, files[1])
            timings = time_onnx_files(
                files, batch_sizes=[batch], threads=threads, device="cpu", seconds=2
            )
            before, after = timings.timings
            logger.info("a candidate is %s as fast, on the CPU", gain := after.speedup_over(before))
            return 1 / gain.value

        smallest = planner.space_at(scales[-1][-1])
        best = Plan(scales[-1][-1], smallest.cheapest(time_in(smallest)), math.inf)
        # Each is the time in kernels, as modelled, and the measured share of the original's time.
        fast = smallest.total(time_in(smallest), best.subnet), time_share(best)
        slow = planner.space.total(time_in(planner.space), Subnet()), 1.0
        if fast[1] > 1 / wanted:
            raise PareflowError(
                f"{original.card.source} cannot be made {wanted:g} times as fast on this host. The "
                f"largest possible speed-up is about {max(1 / fast[1], 1):.2f}."
            )
        aim = 1 / (wanted * math.sqrt(_CLOSE_ENOUGH))
        for _ in range(_TRIALS):
            if fast[1] * wanted * _CLOSE_ENOUGH >= 1:
                break
            most = fast[0] + (slow[0] - fast[0]) * (aim - fast[1]) / (slow[1] - fast[1])
            plan = planner.plan(scales, partial(budget_at, most=most), trains) or best
            if (share := time_share(plan)) <= 1 / wanted:
                best, fast = plan, (most, share)
            else:
                slow = (most, share)
                aim /= 1.01  # lean further with each miss, so as not to creep up from one side
    return best


def _stand_in(space: SearchSpace, plan: Plan) -> Classifier:
    """A model of the plan's shape. It predicts nothing, and takes just as long."""
    scale, subnet, _ = plan
    removed = space.coupling.mask(space.families[f][:count] for f, count in subnet.dropped.items())
    narrow = without_channels(space.graph.model, space.coupling, removed)
    narrow = without_blocks(narrow, subnet.blocks)
    layers, random = space.graph.layers, torch.Generator(narrow.device).manual_seed(0)
    for name, rank in subnet.ranks.items():
        factored = Factored(narrow.module.get_submodule(name), layers[name].form, rank)
        narrow.module.set_submodule(name, factored.eval())
        for parameter in factored.parameters():
            parameter.data.normal_(0, 0.1 / math.sqrt(parameter[0].numel()), generator=random)
    return at_scale(narrow, scale)
