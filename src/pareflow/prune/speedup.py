"""The subnet that is as fast as asked, in ONNX Runtime on this host."""

import logging
import math
import tempfile
from pathlib import Path

import torch

from pareflow.errors import PareflowError
from pareflow.images.dataset import Dataset
from pareflow.measure.files import time_onnx_files
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.factored import Factored
from pareflow.prune.allocation import allocate
from pareflow.prune.kernel_times import measured_time
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.surgery import without_channels
from pareflow.prune.survey import Survey

logger = logging.getLogger(__name__)

_TRIALS = 6
_CLOSE_ENOUGH = 1.04


def for_speedup(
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
