"""`prune` and `export`: the verbs that start from a model's source."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pareflow.cli.options import Output, Overrides, parse_overrides
from pareflow.errors import PareflowError
from pareflow.locks import host_lock
from pareflow.models.files import framework_of, names_code

if TYPE_CHECKING:
    from pareflow.models.classifier import Classifier

_SOURCES = "timm:NAME, torchvision:NAME, package.module:function or a checkpoint"
Weights = Annotated[Path | None, Option(help="Your own state dict for that architecture.")]
Trust = Annotated[
    bool,
    Option("--trust", help="Let a checkpoint, fastai or Keras file run the code that it names."),
]


def prune(
    source: Annotated[str, Argument(help=f"{_SOURCES}.")],
    output: Output,
    ratio: Annotated[float | None, Option(help="The share of channels to remove.")] = None,
    macs: Annotated[float | None, Option(help="The share of the work to keep.")] = None,
    speedup: Annotated[float | None, Option(help="In ONNX Runtime, on this host.")] = None,
    batch: Annotated[int | None, Option(help="What --speedup is measured at; 1.")] = None,
    threads: Annotated[int | None, Option(help="The same; every physical core.")] = None,
    images: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Photographs; no labels needed.")
    ] = None,
    max_images: Annotated[int, Option(min=2, help="The most photographs to draw.")] = 1024,
    repair: Annotated[Literal["refit", "none"], Option(help="`none` is plain L1.")] = "refit",
    finetune: Annotated[str | None, Option(help="Train afterwards: '{epochs: 20}'.")] = None,
    min_channels: Annotated[int, Option(min=1, help="No layer gets narrower than this.")] = 2,
    seed: int = 0,
    weights: Weights = None,
    preprocessing: Overrides = None,
    classes: Annotated[
        str | None, Option(help="For --finetune: a file of class names in output order.")
    ] = None,
    trust: Trust = False,
    factor: Annotated[bool, Option(help="Let a budget factor layers; a GPU gains nothing.")] = True,
) -> None:
    """Shrink a model by a ratio or to a budget. Writes model.onnx and the checkpoint."""
    from pareflow.flow.settings import parse_section
    from pareflow.models.card import TENSORS
    from pareflow.prune.config import FinetuneParams, VariantParams

    if framework_of(source):
        raise PareflowError(
            f"Pruning needs a PyTorch module, and {source} is a file. Give {_SOURCES}."
        )
    replaced = output.resolve(), (output / TENSORS).resolve()
    if Path(weights or source).resolve() in replaced:
        raise PareflowError(
            f"The result would replace the model in {output}. Choose another folder."
        )
    tuning = parse_section(FinetuneParams, finetune) if finetune else None
    given = {"ratio": ratio, "macs": macs, "speedup": speedup, "batch": batch, "threads": threads}
    goal = {key: value for key, value in given.items() if value is not None}
    params = parse_section(
        VariantParams, goal | {"factor": factor, "repair": repair, "seed": seed, "finetune": tuning}
    )
    if not images and not params.unchanged and (repair == "refit" or tuning):
        raise PareflowError(
            "Give a folder of photographs with --images. Only --repair none needs none."
        )

    from pareflow.prune.standalone import prune_into
    from pareflow.prune.variant import Variant

    with host_lock(exclusive=params.is_timed()):
        model = _load(source, weights, preprocessing, trust)
        variant = Variant.of(params.model_dump(), min_channels)
        prune_into(output, model, variant, images, max_images, classes)


def export(
    source: Annotated[str, Argument(help=f"{_SOURCES}; or a Keras, fastai or ONNX file.")],
    output: Output,
    weights: Weights = None,
    preprocessing: Overrides = None,
    trust: Trust = False,
) -> None:
    """Write model.onnx, checked against the model's own framework."""
    from pareflow.delivery import delivering, write_onnx
    from pareflow.models.card import ONNX

    with host_lock(exclusive=False), delivering(output, [ONNX]) as draft:
        if framework_of(source):
            from pareflow.models.imported import import_model

            if weights:
                raise PareflowError(f"{source} has its own weights. Leave out --weights.")
            changes = parse_overrides(preprocessing)
            if trust:
                _look_for_modules_here()
            model = import_model(Path(source), changes, trust=trust, needs_card=False)
        else:
            from pareflow.models.export import exported

            model = exported(_load(source, weights, preprocessing, trust))
        write_onnx(model, draft / ONNX)


def _load(
    source: str, weights: Path | None, preprocessing: str | None, trust: bool
) -> "Classifier":
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.loading import load_model

    is_checkpoint = Path(source).is_dir()
    if trust or (names_code(source) and not is_checkpoint):
        _look_for_modules_here()
    if not is_checkpoint:
        return load_model(source, weights, parse_overrides(preprocessing))
    if weights or preprocessing:
        raise PareflowError("A checkpoint has its own weights and preprocessing. Give neither.")
    return load_checkpoint(Path(source), trust=trust)


def _look_for_modules_here() -> None:
    """As `python -m` does. Not unasked: a downloaded folder may hold a `timm.py`."""
    sys.path.insert(0, "")
