"""Making a model smaller without training it: choose what goes, and refit what stays."""

import logging
from collections.abc import Callable
from functools import cached_property, partial

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.dataset import Dataset
from pareflow.images.preprocessing import as_pair
from pareflow.machine import usable_cores
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import computing_on, torch_device
from pareflow.prune.budgets import Measure, TimeModel, for_macs
from pareflow.prune.bundles import bundled
from pareflow.prune.changes import record_of
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import Coupling, coupling_in
from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.planning import Plan, Planner
from pareflow.prune.ratio import choose_by_ratio
from pareflow.prune.record import PruningRecord
from pareflow.prune.refit import Cuts, refit
from pareflow.prune.scales import Scale, allowed_scales, at_scale, scale_of
from pareflow.prune.sensitivity import measure_sensitivity
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.surgery import without_blocks, without_channels
from pareflow.prune.tracing import Trace
from pareflow.prune.views import views_of

logger = logging.getLogger(__name__)

Shrunken = tuple[Classifier, PruningRecord]


class Shrinker:
    """Makes any number of smaller copies of one model, and surveys it only once for them all.

    `config` gives what they share: the seed, the device, and which cuts are allowed. With `start`,
    a larger variant of the original, they are cut from that, and keep what it has learnt.
    """

    def __init__(
        self,
        original: Classifier,
        photographs: Crops | None,
        config: PruneConfig,
        start: Classifier | None = None,
    ) -> None:
        self.original, self._photographs, self._config = original, photographs, config
        self.macs = original.cost().macs
        self._device = torch_device(config.device) if config.refits else "cpu"
        self.scale = scale_of(start := start or original)
        # Merging is put back after refitting, which needs the same tokens in both networks.
        self._start = at_scale(start, Scale(self.scale.size)).on(self._device)

    def shrink(self, goal: PruneConfig) -> Shrunken:
        if goal.unchanged:
            return self.original, record_of(self.original, self.original)
        with computing_on(self._device):
            return self.carry_out(self.plan(goal)) if goal.has_budget else self._by_ratio(goal)

    def plan(self, goal: PruneConfig) -> Plan:
        """How a budget would be met."""
        with computing_on(self._device):
            scales, trains = allowed_scales(self._start, goal), goal.finetune is not None
            if goal.speedup is None:
                return for_macs(self._planner, scales, goal.macs or 1, self.macs, trains)
            from pareflow.prune.speedup import for_speedup  # no other variant depends on timing

            timed = goal.speedup, goal.batch, goal.threads or usable_cores()
            return for_speedup(self._planner, scales, self.original, *timed, trains)

    def time_model(self, measure: Measure, ms: float) -> TimeModel:
        with computing_on(self._device):
            return TimeModel(self._planner, self.scale, measure, ms)

    def plan_in_time(
        self, time: TimeModel, share: float, resize: bool, trains: bool
    ) -> Plan | None:
        """How to get to a share of the time that it takes now, if that can be done."""
        with computing_on(self._device):
            scales = allowed_scales(
                self._start, self._config.updated(size="auto" if resize else None)
            )
            return self._planner.plan(scales, partial(time.budget, share), trains)

    def carry_out(self, plan: Plan) -> Shrunken:
        (scale, subnet, _), space = plan, self._planner.space
        with computing_on(self._device):
            if subnet == Subnet():
                logger.info("%s, which is enough", scale)
                return self._finished(at_scale(self._start, scale), False, space.is_stuck)
            cuts = self._planner.survey.cuts(subnet)
            logger.info(
                "%s; dropping %d blocks, factoring %d layers and removing %d channels",
                *(scale, len(cuts.blocks), len(cuts.factorings), cuts.channels.sum()),
            )
            narrow = self._cut(space.coupling, cuts, scale.size, refits=True)
            return self._finished(at_scale(narrow, scale), True, space.is_stuck)

    def _by_ratio(self, goal: PruneConfig) -> Shrunken:
        assert goal.size != "auto"
        scale = self.scale._replace(size=as_pair(goal.size or self.scale.size))
        if not goal.ratio:
            return self._finished(at_scale(self._start, scale), False, lambda name: False)
        coupling = coupling_in(self._trace)
        removed, stuck = choose_by_ratio(self._start, coupling, goal.ratio, goal.min_channels)
        narrow = self._cut(coupling, Cuts(removed), scale.size, goal.refits)
        return self._finished(at_scale(narrow, scale), goal.refits, stuck.__contains__)

    def _cut(
        self, coupling: Coupling, cuts: Cuts, size: tuple[int, int], refits: bool
    ) -> Classifier:
        narrow = without_blocks(without_channels(self._start, coupling, cuts.channels), cuts.blocks)
        narrow, whole = (at_scale(each, Scale(size)) for each in (narrow, self._start))
        if refits:  # to the original at the same size, so that their positions correspond
            graph = self._graph if whole is self._start else LayerGraph(Trace(whole))
            refit(graph, coupling, cuts, narrow, self._views(whole))
        return narrow

    def _finished(
        self, model: Classifier, measured: bool, is_stuck: Callable[[str], bool]
    ) -> Shrunken:
        sensitivity = self._sensitivity if measured else {}
        model = model.copy() if model is self._start else model  # its caller may train it
        return model.on("cpu"), record_of(self.original, model, sensitivity, is_stuck)

    def _views(self, model: Classifier) -> Dataset:
        return views_of(needed(self._photographs), model.card.preprocessing, self._config.seed)

    @cached_property
    def _trace(self) -> Trace:
        return Trace(self._start)

    @cached_property
    def _graph(self) -> LayerGraph:
        return LayerGraph(self._trace)

    @cached_property
    def _planner(self) -> Planner:
        coupling = bundled(coupling_in(self._trace), self._start.module)
        space = SearchSpace(self._graph, coupling, self._config)
        return Planner(space, needed(self._photographs), self._config.seed)

    @cached_property
    def _sensitivity(self) -> dict[str, float]:
        return measure_sensitivity(self._graph, self._views(self._start))


def shrink(model: Classifier, config: PruneConfig, photographs: Crops | None) -> Shrunken:
    return Shrinker(model, photographs, config).shrink(config)


def needed(photographs: Crops | None) -> Crops:
    if photographs is None or len(photographs) < 2:
        raise PareflowError(
            "Refitting and fine-tuning need at least 2 calibration photographs, and are best with "
            "256 or more."
        )
    return photographs
