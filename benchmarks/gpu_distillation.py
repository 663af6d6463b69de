"""What a minute of distillation on a GPU adds to a shrunken model. No labels are used."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from zoo import Model, options

from pareflow.images.crops import Crops
from pareflow.models.checkpoint import load_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.loading import load_model
from pareflow.models.torch_device import torch_device
from pareflow.prune.config import FinetuneConfig
from pareflow.prune.finetuning.loop import finetune
from pareflow.tasks.intervals import paired_change


@torch.inference_mode()
def hits(model: Classifier, crops: Crops) -> Any:
    answers = [model.module(torch.from_numpy(batch)).argmax(1) for batch in crops.batches(50)]
    return torch.cat(answers).numpy() == np.array(crops.labels)


def distil(model: Model, evaluation: Path) -> None:
    model.onnx()
    teacher, photographs = load_model(model.source), model.crops(model.photographs)

    student = load_checkpoint(model.folder)
    with tempfile.TemporaryDirectory() as state:
        epochs = finetune(student, teacher, photographs, FinetuneConfig(minutes=1), 0, Path(state))
    crops = model.crops(evaluation, labelled=True)
    original, before, after = (
        hits(each, crops) for each in (teacher, load_checkpoint(model.folder), student)
    )
    print(
        f"{model.folder.name}: {sum(epoch.seconds for epoch in epochs):.0f} s.",
        f"Top-1 {original.mean():.1%} originally, {before.mean():.1%} refitted,",
        f"{after.mean():.1%} distilled:",
        "{:+.1f} ({:+.1f} to {:+.1f})".format(*paired_change(before, after)),
        flush=True,
    )


def main() -> None:
    given = options(__doc__, ["resnet18", "mobilenetv3"]).parse_args()
    if torch_device("auto") != "cuda":
        print("not measured: PyTorch has no GPU here")
        return
    for family in given.families:
        distil(Model(family, "shrunken", given.work, given.calibration), given.evaluation)


if __name__ == "__main__":
    main()
