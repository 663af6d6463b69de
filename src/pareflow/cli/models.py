"""`prune` and `export`: the verbs that start from a model's source."""

import hashlib
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pareflow.allocator import use_huge_pages
from pareflow.cli.options import Images, Output, Overrides, configured, parse_overrides
from pareflow.delivery import delivering
from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.locks import host_lock
from pareflow.models.card import DESCRIPTION, ONNX, TENSORS
from pareflow.models.files import framework_of, names_code
from pareflow.models.trust import trusting
from pareflow.prune.config import PruneConfig
from pareflow.prune.record import PruningRecord

if TYPE_CHECKING:
    from onnx import ModelProto

    from pareflow.models.artifact import Artifact
    from pareflow.models.classifier import Classifier

_SOURCES = "timm:NAME, torchvision:NAME, package.module:function or a checkpoint"
ANY_SOURCE = f"{_SOURCES}; or a Keras, fastai or ONNX file."
_REFITTED_ON = 1024
WeightsFile = Annotated[Path | None, Option(help="Your own state dict for that architecture.")]
Trust = Annotated[
    bool,
    Option("--trust", help="Let a checkpoint, fastai or Keras file run the code that it names."),
]


@configured()
def prune(
    config: PruneConfig,
    source: Annotated[str, Argument(help=f"{_SOURCES}.")],
    output: Output,
    images: Images = None,
    max_images: Annotated[
        int | None,
        Option(min=2, help="The most photographs to draw: 1024, or all of them for --finetune."),
    ] = None,
    weights: WeightsFile = None,
    preprocessing: Overrides = None,
    classes: Annotated[
        str | None, Option(help="For --finetune: a file of class names in output order.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Shrink a model by a ratio, to a size or to a budget. Writes model.onnx and the checkpoint."""
    if framework_of(source):
        raise PareflowError(
            f"Pruning needs a PyTorch module, and {source} is a file. Give {_SOURCES}."
        )
    if Path(weights or source).resolve() in (output.resolve(), (output / TENSORS).resolve()):
        raise PareflowError(
            f"The result would replace the model in {output}. Choose another folder."
        )
    if not images and (config.refits or config.finetune):
        raise PareflowError(
            "Give a folder of photographs with --images. Only --repair none or --size needs none."
        )

    use_huge_pages()
    from pareflow.images.sets import draw_from_folder
    from pareflow.models.artifact import checkpoint_artifact
    from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
    from pareflow.models.export import export_onnx
    from pareflow.models.metadata import is_our_model
    from pareflow.prune import variant
    from pareflow.tasks import TASKS

    names = [TENSORS, DESCRIPTION, PruningRecord.FILE, ONNX]
    attempts = output / ".pareflow-attempts"
    with host_lock(exclusive=config.is_timed()), delivering(output, names, is_our_model) as draft:
        model, photographs = _load(source, weights, preprocessing, trust), None
        save_checkpoint(model, original := draft / "inputs")
        if images:
            card, crops = model.card, original / "calibration"
            labeller = TASKS[card.task].labeller(card.outputs, card.class_names, classes)
            most = max_images or (sys.maxsize if config.finetune else _REFITTED_ON)
            photographs = draw_from_folder(
                images, crops, card.preprocessing, most, labeller, config.seed
            )
        # An interrupted run resumes only with the very same inputs.
        inputs = config, [sha256_of(file) for file in sorted(original.rglob("*.*"))]
        state = attempts / hashlib.sha256(repr(inputs).encode()).hexdigest()
        with trusting(model.card.source):
            variant.prune(checkpoint_artifact(original), photographs, config, draft, state)
            pruned = load_checkpoint(draft)
        export_onnx(pruned, draft / ONNX)
    shutil.rmtree(attempts, ignore_errors=True)


def export(
    source: Annotated[str, Argument(help=ANY_SOURCE)],
    output: Output,
    weights: WeightsFile = None,
    preprocessing: Overrides = None,
    trust: Trust = False,
) -> None:
    """Write model.onnx, checked against the model's own framework."""
    from pareflow.graph.files import write_onnx
    from pareflow.models.metadata import is_our_model

    with host_lock(exclusive=False), delivering(output, [ONNX], is_our_model) as draft:
        if framework_of(source):
            model = _import(source, weights, preprocessing, trust, needs_card=False)
        else:
            from pareflow.models.export import exported

            model = exported(_load(source, weights, preprocessing, trust))
        write_onnx(model, draft / ONNX)


def store_original(
    source: str, weights: Path | None, preprocessing: str | None, trust: bool, folder: Path
) -> "Artifact":
    """As a checkpoint, with its float graph, which it returns."""
    from pareflow.models.artifact import exported_artifact

    folder.mkdir()
    if framework_of(source):
        from pareflow.models.imported import save_imported

        save_imported(_import(source, weights, preprocessing, trust, needs_card=True), folder)
    else:
        from pareflow.models.checkpoint import save_checkpoint
        from pareflow.models.export import export_onnx

        save_checkpoint(model := _load(source, weights, preprocessing, trust), folder)
        export_onnx(model, folder / ONNX)
    return exported_artifact(folder)


def _import(
    source: str, weights: Path | None, preprocessing: str | None, trust: bool, needs_card: bool
) -> "ModelProto":
    from pareflow.models.imported import import_model

    if weights:
        raise PareflowError(f"{source} has its own weights. Leave out --weights.")
    changes = parse_overrides(preprocessing)
    if trust:
        look_for_modules_here()
    return import_model(Path(source), changes, trust=trust, needs_card=needs_card)


def _load(
    source: str, weights: Path | None, preprocessing: str | None, trust: bool
) -> "Classifier":
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.loading import load_model

    is_checkpoint = Path(source).is_dir()
    if trust or (names_code(source) and not is_checkpoint):
        look_for_modules_here()
    if not is_checkpoint:
        return load_model(source, weights, parse_overrides(preprocessing))
    if weights or preprocessing:
        raise PareflowError("A checkpoint has its own weights and preprocessing. Give neither.")
    return load_checkpoint(Path(source), trust=trust)


def look_for_modules_here() -> None:
    """As `python -m` does. Not unasked: a downloaded folder may hold a `timm.py`."""
    sys.path.insert(0, "")
