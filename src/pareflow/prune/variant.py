"""Making one variant of a model: shrink it, and fine-tune it if asked."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.machine import usable_cores
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.trust import trusting
from pareflow.prune.config import PruneConfig
from pareflow.prune.finetuning.loop import finetune
from pareflow.prune.outcome import log_outcome
from pareflow.prune.record import PruningRecord
from pareflow.prune.shrinking import Shrinker, Shrunken, needed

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
) -> Shrunken:
    """`state` is a folder from which an interrupted fine-tuning of the same inputs resumes."""
    # Sums round differently on other numbers of threads, whatever the caller's allowance.
    torch.set_num_threads(usable_cores())
    shrinker = Shrinker(model, photographs, config)
    if config.finetune is None:
        variant, record = shrinker.shrink(config)
    else:
        variant, record = _finetuned(shrinker, config, needed(photographs), state)
    log_outcome(shrinker, variant, config, photographs)
    return variant, record


def _finetuned(
    shrinker: Shrinker, config: PruneConfig, photographs: Crops, state: Path
) -> Shrunken:
    assert config.finetune
    if photographs.ambiguity:
        raise PareflowError(f"Fine-tuning needs to know the labels. {photographs.ambiguity}")
    if unused := photographs.undrawn:
        logger.warning(
            "Fine-tuning gains from every photograph, and %d were not drawn. Raise "
            "`data.calibration_images`, or leave out `--max-images`.",
            unused,
        )
    teacher, start = shrinker.original, state / "start"
    if not start.exists():
        shrunken, record = shrinker.shrink(config)
        save_checkpoint(shrunken, state / "draft")
        record.save(state / "draft")
        (state / "draft").rename(start)
    with trusting(teacher.card.source):
        student, record = load_checkpoint(start), PruningRecord.load(start)
    stale = config.repair == "none"  # BatchNorm's statistics
    epochs = finetune(student, teacher, photographs, config.finetune, config.seed, state, stale)
    return student, replace(record, epochs=epochs)
