"""The plan that meets a budget of MACs, or a speed-up on this host."""

import logging
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from pareflow.errors import PareflowError
from pareflow.measure.files import time_onnx_files
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.factored import Factored
from pareflow.prune.allocation import allocate, typical_time
from pareflow.prune.batches import Batches
from pareflow.prune.kernel_times import measured_time
from pareflow.prune.space import Plan, Space
from pareflow.prune.surgery import without_channels
from pareflow.prune.survey import Survey, survey

logger = logging.getLogger(__name__)

# Two thin layers take longer per MAC than one whole one. The budget pays for that, not the user.
_FACTORED_SURCHARGE = 1.1
_TRIALS = 6
_CLOSE_ENOUGH = 1.04


def plan_for_macs(
    model: Classifier, space: Space, batches: Batches, share: float
) -> tuple[Survey, Plan]:
    whole = model.cost().macs

    def work(name: str, plan: Plan) -> float:
        return space.macs(name, plan) * (_FACTORED_SURCHARGE if name in plan.ranks else 1)

    untouched = whole - space.total(work, Plan())
    least = untouched + space.total(work, space.cheapest(work))
    if least > share * whole:
        raise PareflowError(
            f"{model.card.source} cannot be shrunk to {share:g} of its MACs. The smallest possible "
            f"budget is {math.ceil(1000 * least / whole) / 1000:g}."
        )
    errors = survey(space, batches)
    return errors, allocate(errors, work, share * whole - untouched, typical_time(space))


def plan_for_speedup(
    model: Classifier, space: Space, batches: Batches, wanted: float, batch: int, threads: int
) -> tuple[Survey, Plan]:
    """Kernel times say where to cut. Timing whole candidates says how deep."""
    time = measured_time(space, batch, threads)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "original.onnx"), Path(folder, "candidate.onnx")]
        export_onnx(model, files[0])

        def time_share(plan: Plan) -> float:
            export_onnx(_stand_in(model, space, plan), files[1])
            timings = time_onnx_files(
                files, batch_sizes=[batch], threads=threads, device="cpu", seconds=2
            )
            original, candidate = (timing.percentile(50) for timing in timings.timings)
            logger.info("a candidate runs %.2f times as fast, on the CPU", original / candidate)
            return candidate / original

        best = space.cheapest(time)
        # Each is the time in kernels, as modelled, and the measured share of the original's time.
        fast, slow = (space.total(time, best), time_share(best)), (space.total(time, Plan()), 1.0)
        if fast[1] > 1 / wanted:
            raise PareflowError(
                f"{model.card.source} cannot be made {wanted:g} times as fast on this host. The "
                f"largest possible speed-up is about {max(1 / fast[1], 1):.2f}."
            )
        errors = survey(space, batches)
        aim = 1 / (wanted * math.sqrt(_CLOSE_ENOUGH))
        for _ in range(_TRIALS):
            if fast[1] * wanted * _CLOSE_ENOUGH >= 1:
                break
            budget = fast[0] + (slow[0] - fast[0]) * (aim - fast[1]) / (slow[1] - fast[1])
            plan = allocate(errors, time, budget, time)
            if (share := time_share(plan)) <= 1 / wanted:
                best, fast = plan, (budget, share)
            else:
                slow = (budget, share)
                aim /= 1.01  # lean further with each miss, so as not to creep up from one side
    return errors, best


def _stand_in(model: Classifier, space: Space, plan: Plan) -> Classifier:
    """A model of the plan's shape. It predicts nothing, and takes just as long."""
    removed = space.mask([space.families[f][:count] for f, count in plan.dropped.items()])
    module = without_channels(model.module, space.coupling, removed)
    random = torch.Generator().manual_seed(0)
    for name, rank in plan.ranks.items():
        module.set_submodule(name, factored := Factored(module.get_submodule(name), *rank))
        for parameter in factored.parameters():
            parameter.data.normal_(0, 0.1 / math.sqrt(parameter[0].numel()), generator=random)
    return replace(model, module=module.eval())
