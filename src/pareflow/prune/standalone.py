"""`pareflow prune`: one variant, made without a workspace."""

import hashlib
import logging
import shutil
from pathlib import Path

import numpy as np
import torch

from pareflow.delivery import delivering
from pareflow.formats import sha256_of
from pareflow.images.classes import ClassIndex, read_class_list
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.sets import draw_from_folder
from pareflow.images.views import views
from pareflow.measure.statistics import percentage
from pareflow.models.card import DESCRIPTION, ONNX, TENSORS
from pareflow.models.checkpoint import named_tensors, save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.prune.record import RECORD
from pareflow.prune.variant import Variant, make_variant

logger = logging.getLogger(__name__)


def prune_into(
    folder: Path,
    model: Classifier,
    variant: Variant,
    images: Path | None,
    max_images: int,
    class_list: str | None = None,
) -> None:
    attempts = folder / ".pareflow-attempts"
    with delivering(folder, [TENSORS, DESCRIPTION, RECORD, ONNX]) as draft:
        photographs = None
        if images:
            card = model.card
            names = read_class_list(class_list, card.outputs) if class_list else card.class_names
            classes = ClassIndex(names, card.outputs)
            photographs = draw_from_folder(
                images, draft / "calibration", card.preprocessing, max_images, classes, variant.seed
            )
        state = attempts / _fingerprint(model, variant, photographs)
        pruned, record = make_variant(model, variant, photographs, state)
        logger.info("kept %.1f%% of the MACs", 100 * pruned.cost().macs / model.cost().macs)
        if photographs and len(photographs) > 1:
            _log_agreement(model, pruned, photographs)
        save_checkpoint(pruned, draft)
        record.save(draft)
        export_onnx(pruned, draft / ONNX)
    shutil.rmtree(attempts, ignore_errors=True)


def _fingerprint(model: Classifier, variant: Variant, photographs: Crops | None) -> str:
    """An interrupted run resumes only with the very same inputs."""
    digest = hashlib.sha256(repr((model.card, variant)).encode())
    for tensor in named_tensors(model.module).values():
        digest.update(tensor.detach().numpy().tobytes())
    if photographs:
        digest.update(repr((sha256_of(photographs.folder / PIXELS), photographs.labels)).encode())
    return digest.hexdigest()


@torch.inference_mode()
def _log_agreement(model: Classifier, pruned: Classifier, photographs: Crops) -> None:
    same = []
    for number in photographs.holdout.check:
        image = torch.from_numpy(views(photographs, [number], seed=0))
        same.append(bool(model.module(image).argmax() == pruned.module(image).argmax()))
    logger.info(
        "agrees with the original on %.1f%% (%.1f to %.1f) of the %d photographs set aside",
        *percentage(np.array(same)),
        len(same),
    )
