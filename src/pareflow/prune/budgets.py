"""The subnet that meets a budget of MACs, or a speed-up on this host."""

import logging
import math
import tempfile
from pathlib import Path

import torch

from pareflow.errors import PareflowError
from pareflow.images.dataset import Dataset
from pareflow.machine import usable_cores
from pareflow.measure.files import time_onnx_files
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.factored import Factored
from pareflow.prune.allocation import allocate, typical_time
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import Mask
from pareflow.prune.kernel_times import measured_time
from pareflow.prune.regression import Factoring
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.surgery import without_channels
from pareflow.prune.survey import Survey

logger = logging.getLogger(__name__)

# Two thin layers take longer per MAC than one whole one. The budget pays for that, not the user.
_FACTORED_SURCHARGE = 1.1
_TRIALS = 6
_CLOSE_ENOUGH = 1.04


def choose_by_budget(
    space: SearchSpace, views: Dataset, config: PruneConfig
) -> tuple[Mask, dict[str, Factoring]]:
    """The channels to remove, and the layers to factor."""
    if config.speedup is None:
        survey, subnet = _for_macs(space, views, config.macs or 1)
    else:
        threads = config.threads or usable_cores()
        survey, subnet = _for_speedup(space, views, config.speedup, config.batch, threads)
    removed = survey.removed(subnet)
    logger.info("factoring %d layers and removing %d channels", len(subnet.ranks), removed.sum())
    return removed, survey.factorings(subnet)


def _for_macs(space: SearchSpace, views: Dataset, share: float) -> tuple[Survey, Subnet]:
    model = space.graph.model
    whole = model.cost().macs

    def work(name: str, subnet: Subnet) -> float:
        return space.macs(name, subnet) * (_FACTORED_SURCHARGE if name in subnet.ranks else 1)

    untouched = whole - space.total(work, Subnet())
    least = untouched + space.total(work, space.cheapest(work))
    if least > share * whole:
        raise PareflowError(
            f"{model.card.source} cannot be shrunk to {share:g} of its MACs. The smallest possible "
            f"budget is {math.ceil(1000 * least / whole) / 1000:g}."
        )
    survey = Survey(space, views)
    return survey, allocate(survey, work, share * whole - untouched, typical_time(space))


def _for_speedup(
    space: SearchSpace, views: Dataset, wanted: float, batch: int, threads: int
) -> tuple[Survey, Subnet]:
    """Kernel times say where to cut. Timing whole candidates says how deep."""
    model, time = space.graph.model, measured_time(space, batch, threads)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "original.onnx"), Path(folder, "candidate.onnx")]
        export_onnx(model, files[0])

        def time_share(subnet: Subnet) -> float:
            export_onnx(_stand_in(space, subnet), files[1])
            timings = time_onnx_files(
                files, batch_sizes=[batch], threads=threads, device="cpu", seconds=2
            )
            original, candidate = (timing.percentile(50) for timing in timings.timings)
            logger.info("a candidate runs %.2f times as fast, on the CPU", original / candidate)
            return candidate / original

        best = space.cheapest(time)
        # Each is the time in kernels, as modelled, and the measured share of the original's time.
        fast, slow = (space.total(time, best), time_share(best)), (space.total(time, Subnet()), 1.0)
        if fast[1] > 1 / wanted:
            raise PareflowError(
                f"{model.card.source} cannot be made {wanted:g} times as fast on this host. The "
                f"largest possible speed-up is about {max(1 / fast[1], 1):.2f}."
            )
        survey = Survey(space, views)
        aim = 1 / (wanted * math.sqrt(_CLOSE_ENOUGH))
        for _ in range(_TRIALS):
            if fast[1] * wanted * _CLOSE_ENOUGH >= 1:
                break
            budget = fast[0] + (slow[0] - fast[0]) * (aim - fast[1]) / (slow[1] - fast[1])
            subnet = allocate(survey, time, budget, time)
            if (share := time_share(subnet)) <= 1 / wanted:
                best, fast = subnet, (budget, share)
            else:
                slow = (budget, share)
                aim /= 1.01  # lean further with each miss, so as not to creep up from one side
    return survey, best


def _stand_in(space: SearchSpace, subnet: Subnet) -> Classifier:
    """A model of the subnet's shape. It predicts nothing, and takes just as long."""
    removed = space.coupling.mask(space.families[f][:count] for f, count in subnet.dropped.items())
    narrow = without_channels(space.graph.model, space.coupling, removed)
    layers, random = space.graph.layers, torch.Generator().manual_seed(0)
    for name, rank in subnet.ranks.items():
        factored = Factored(narrow.module.get_submodule(name), layers[name].form, rank)
        narrow.module.set_submodule(name, factored.eval())
        for parameter in factored.parameters():
            parameter.data.normal_(0, 0.1 / math.sqrt(parameter[0].numel()), generator=random)
    return narrow
