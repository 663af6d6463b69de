"""Making the search's variants: shrinking by what takes time on this host, and distilling."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import log, prod
from pathlib import Path
from typing import NamedTuple

import onnx
import torch

from pareflow.backends.registry import open_artifact
from pareflow.images.crops import Crops
from pareflow.machine import usable_cores
from pareflow.models.artifact import Artifact, onnx_artifact
from pareflow.models.card import ONNX
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.resizing import resized
from pareflow.prune.budgets import TimeModel
from pareflow.prune.changes import record_of
from pareflow.prune.config import FinetuneConfig, PruneConfig
from pareflow.prune.finetuning.loop import finetune
from pareflow.prune.kernel_times import measured_time
from pareflow.prune.outcome import outputs_set_aside
from pareflow.prune.planning import Plan
from pareflow.prune.record import PruningRecord, best_of
from pareflow.prune.scales import Scale, input_sizes
from pareflow.prune.shrinking import Shrinker, Shrunken
from pareflow.prune.space import LayerCost, SearchSpace, Subnet
from pareflow.quantize.candidates import plainly_rounded
from pareflow.quantize.histogram import Range
from pareflow.quantize.scheme import find_scheme
from pareflow.search.bench import Bench
from pareflow.search.config import SearchConfig
from pareflow.search.record import Move, Variant
from pareflow.search.timing import timed


class Planned(NamedTuple):
    plan: Plan
    share: float  # of the time that its start takes
    share_by_size: float  # what the smaller input alone would leave
    carry_out: Callable[[], Shrunken]


class Workshop:
    """`drafts` holds the variant that is under way, so that a search that resumes keeps it."""

    def __init__(
        self, bench: Bench, folder: Path, drafts: Path, photographs: Crops, trains: bool
    ) -> None:
        torch.set_num_threads(usable_cores())
        self._bench, self._folder, self._drafts = bench, folder, drafts
        self._photographs, self._trains = photographs, trains
        self._original = load_checkpoint(folder / bench.anchor.variant)
        # A survey serves every budget, so the one in use is kept.
        self._survey = lru_cache(1)(self._surveyed)
        self._made: list[tuple[str, Plan]] = []

    def plan(
        self, start: Variant, move: Move, fastest: Artifact, levers: SearchConfig
    ) -> Planned | None:
        """For the move's speed-up, as `fastest` runs `start`. None if there is no new way to it."""
        share = start.speedup / move.speedup
        if levers.prune:
            planned = self._pruning(start, share, fastest, levers.resize)
        else:
            planned = self._resizing(start, share)
        if planned is None or (start.name, planned.plan) in self._made:
            return None
        self._made.append((start.name, planned.plan))
        return planned

    def shrink(self, name: str, start: Variant, planned: Planned) -> Variant:
        (model, record), scale = planned.carry_out(), planned.plan.scale
        self._keep(model, record, self._drafts / name)
        return replace(
            start,
            name=name,
            start=start.name,
            size=scale.size,
            speedup=start.speedup / planned.share,
            speedup_by_size=start.speedup_by_size / planned.share_by_size,
            macs=model.cost().macs / self._original.cost().macs,
            kept_tokens=scale.kept_tokens,
            loss=self._forecast(model, distilled=bool(start.training_minutes)),
        )

    def copy(self, name: str, start: Variant) -> Variant:
        folder = self._folder / start.name
        self._keep(load_checkpoint(folder), PruningRecord.load(folder), self._drafts / name)
        return replace(start, name=name, start=start.name)

    def distil(self, variant: Variant, minutes: float, teacher: Artifact) -> Variant:
        """As it was, if no epoch improves on it. `teacher` is the original, as it runs fastest."""
        draft = self._drafts / variant.name
        student, record = load_checkpoint(draft), PruningRecord.load(draft)
        before = variant.loss
        if not variant.training_minutes:  # by the rule for a student, so that the two compare
            before = self._forecast(student, distilled=True)
        config = FinetuneConfig(minutes=minutes, device=self._bench.goal.device)
        seed = self._photographs.seed + int(variant.name.rpartition("-")[2])  # for new views
        with open_artifact(teacher, usable_cores(), config.device) as runner:
            lessons = self._original, self._photographs, config, seed
            epochs = finetune(student, *lessons, draft, stand_in=runner)
        if best_of(epochs) is epochs[0]:
            return variant
        self._keep(student, replace(record, epochs=epochs), draft / "trained")
        loss = self._forecast(student, distilled=True)
        return replace(
            variant,
            loss=loss,
            recovered=variant.recovered + before - loss,
            training_minutes=variant.training_minutes + minutes,
        )

    def finish(self, name: str) -> None:
        """Writes the variant's folder, with its checkpoint and its graph."""
        draft, folder = self._drafts / name, self._folder / name
        source = draft / "trained" if (draft / "trained").exists() else draft
        model = load_checkpoint(source)
        self._keep(model, PruningRecord.load(source), folder)
        export_onnx(model, folder / ONNX)

    def _keep(self, model: Classifier, record: PruningRecord, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        save_checkpoint(model, folder)
        record.save(folder)

    def _forecast(self, model: Classifier, distilled: bool) -> float:
        return self._bench.forecast(outputs_set_aside(model, self._photographs), distilled)

    def _pruning(
        self, start: Variant, share: float, fastest: Artifact, resize: bool
    ) -> Planned | None:
        shrinker, time = self._survey(start.name, fastest)
        if (plan := shrinker.plan_in_time(time, share, resize, self._trains)) is None:
            return None
        only_resized = Plan(shrinker.scale._replace(size=plan.scale.size), Subnet(), 0)
        shares = time.share(plan), time.share(only_resized)
        return Planned(plan, *shares, partial(shrinker.carry_out, plan))

    def _resizing(self, start: Variant, share: float) -> Planned | None:
        """This needs no trace of the network. Its time is taken to go with its pixels."""
        model = load_checkpoint(self._folder / start.name)
        shares = {size: prod(size) / prod(start.size) for size in input_sizes(model)[1:]}
        if not shares:
            return None
        size = min(shares, key=lambda each: abs(log(shares[each] / share)))

        def carry_out() -> Shrunken:
            return (smaller := resized(model, size)), record_of(self._original, smaller)

        plan = Plan(Scale(size, start.kept_tokens), Subnet(), 0)
        return Planned(plan, shares[size], shares[size], carry_out)

    def _surveyed(self, start: str, fastest: Artifact) -> tuple[Shrinker, TimeModel]:
        goal = self._bench.goal
        timing = timed([fastest], goal)[fastest]
        config = PruneConfig(
            macs=1,
            factor=timing.device == "cpu",  # factors do not pay on a GPU
            seed=self._photographs.seed,
            device=goal.device,
        )
        model = load_checkpoint(self._folder / start)
        shrinker = Shrinker(self._original, self._photographs, config, model)

        def measure(space: SearchSpace) -> Callable[[SearchSpace], LayerCost] | None:
            if timing.device != "cpu":
                return None
            return measured_time(space, goal.batch, timing.threads, lambda f: _like(fastest, f))

        return shrinker, shrinker.time_model(measure, timing.whole_median)


def _like(model: Artifact, file: Path) -> Artifact:
    """That float graph, in the runtime and precision of `model`. It is only for timing."""
    if "int8" in model.precision:
        graph = onnx.load(file)
        tensors = {name for node in graph.graph.node for name in (node.input[0], node.output[0])}
        ranges = dict.fromkeys(tensors, Range(-3, 3))
        onnx.save(plainly_rounded(graph, ranges, find_scheme(model.runtime)), file)
    if model.runtime == "torch":
        return onnx_artifact(file)
    return model.derived(model.runtime, model.precision, file)
