"""Making one variant of a model: choose what goes, refit what stays, and fine-tune if asked."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from pareflow.errors import PareflowError, some_of
from pareflow.images.crops import Crops
from pareflow.machine import usable_cores
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.factored import Factored, width
from pareflow.models.trust import trusting
from pareflow.prune.budgets import choose_by_budget
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import coupling_in
from pareflow.prune.finetune import finetune
from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.ratio import choose_by_ratio
from pareflow.prune.record import LayerChange, PruningRecord
from pareflow.prune.refit import refit
from pareflow.prune.sensitivity import measure_sensitivity
from pareflow.prune.space import SearchSpace
from pareflow.prune.surgery import without_channels
from pareflow.prune.tracing import BATCH, Trace
from pareflow.prune.views import views_of
from pareflow.tasks import TASKS
from pareflow.tasks.intervals import percentage

logger = logging.getLogger(__name__)


def prune(
    model: Artifact, data: Crops | None, config: PruneConfig, out: Path, state: Path
) -> list[Artifact]:
    """From a checkpoint to a checkpoint, with its record."""
    pruned, record = make_variant(load_checkpoint(model.file), config, data, state)
    save_checkpoint(pruned, out)
    record.save(out)
    return [replace(checkpoint_artifact(out, model.variant), made_from=model.file)]


def make_variant(
    model: Classifier, config: PruneConfig, photographs: Crops | None, state: Path
) -> tuple[Classifier, PruningRecord]:
    """`state` is a folder from which an interrupted fine-tuning of the same inputs resumes."""
    # Sums round differently on other numbers of threads, whatever the caller's allowance.
    torch.set_num_threads(usable_cores())
    if config.finetune is None:
        return shrink(model, config, photographs)
    photographs, start = _needed(photographs), state / "start"
    if photographs.ambiguity:
        raise PareflowError(f"Fine-tuning needs to know the labels. {photographs.ambiguity}")
    if not start.exists():
        shrunken, record = shrink(model, config, photographs)
        save_checkpoint(shrunken, state / "draft")
        record.save(state / "draft")
        (state / "draft").rename(start)
    with trusting(model.card.source):
        student, record = load_checkpoint(start), PruningRecord.load(start)
    stale = config.repair == "none"  # BatchNorm's statistics
    epochs = finetune(student, model, photographs, config.finetune, config.seed, state, stale)
    return student, replace(record, epochs=epochs)


def shrink(
    model: Classifier, config: PruneConfig, photographs: Crops | None
) -> tuple[Classifier, PruningRecord]:
    if config.unchanged:
        return model, _record(model, model, {}, lambda name: False)
    coupling = coupling_in(trace := Trace(model))
    if config.ratio is None:
        views, graph = views_of(_needed(photographs), config.seed), LayerGraph(trace)
        space = SearchSpace(graph, coupling, config)
        narrow = refit(graph, coupling, *choose_by_budget(space, views, config), views)
        return narrow, _record(model, narrow, measure_sensitivity(graph, views), space.is_stuck)

    removed, stuck = choose_by_ratio(model, coupling, config.ratio, config.min_channels)
    if config.repair == "none":
        narrow = without_channels(model, coupling, removed)
        return narrow, _record(model, narrow, {}, stuck.__contains__)
    views, graph = views_of(_needed(photographs), config.seed), LayerGraph(trace)
    narrow = refit(graph, coupling, removed, {}, views)
    return narrow, _record(model, narrow, measure_sensitivity(graph, views), stuck.__contains__)


@torch.inference_mode()
def log_outcome(model: Classifier, pruned: Classifier, photographs: Crops | None) -> None:
    logger.info("kept %.1f%% of the MACs", 100 * pruned.cost().macs / model.cost().macs)
    if photographs and len(photographs) > 1:
        ours, originals = (
            torch.cat([each.module(torch.from_numpy(x)) for x in photographs.check.batches(BATCH)])
            for each in (pruned, model)
        )
        same = TASKS[model.card.task].agrees([ours.numpy()], [originals.numpy()])
        logger.info(
            "agrees with the original on %.1f%% (%.1f to %.1f) of the %d photographs set aside",
            *percentage(same),
            len(same),
        )


def _needed(photographs: Crops | None) -> Crops:
    if photographs is None or len(photographs) < 2:
        raise PareflowError(
            "Refitting and fine-tuning need at least 2 calibration photographs, and are best with "
            "256 or more."
        )
    return photographs


def _record(
    model: Classifier,
    narrow: Classifier,
    sensitivity: Mapping[str, float],
    is_stuck: Callable[[str], bool],
) -> PruningRecord:
    layers = []
    for name, before in model.module.named_modules():
        if isinstance(before, nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            after = narrow.module.get_submodule(name)
            form, rank = (
                (after.form, width(after.first)) if isinstance(after, Factored) else (None, None)
            )
            widths = width(before), width(after)
            layers.append(
                LayerChange(name, *widths, form, rank, sensitivity.get(name), is_stuck(name))
            )
    if stuck := [layer.name for layer in layers if layer.stuck]:
        logger.warning("left intact, as they cannot be shrunk: %s", some_of(stuck, 8))
    return PruningRecord(layers)
