"""`pareflow VERB`: the pipeline's steps, one at a time and without a workspace.

Each verb imports what it needs, so that `--help` and `time` do not wait for torch.
"""

import logging
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pareflow.console import console
from pareflow.errors import PareflowError
from pareflow.flow.locks import host_lock

if TYPE_CHECKING:
    from pareflow.models.classifier import Classifier

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Shrink a vision model, time it, and see what that costs in accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    str, Argument(help="timm:NAME, torchvision:NAME, package.module:function or a checkpoint.")
]
Weights = Annotated[Path | None, Option(help="Your own state dict for that architecture.")]
Overrides = Annotated[
    str | None, Option(help="Changes to the model's own, in YAML: '{crop: 160, channels: bgr}'.")
]
Output = Annotated[Path, Option("--output", "-o", file_okay=False, help="The folder to write to.")]


def main() -> None:
    with console("pareflow"):
        app()


@app.command()
def init(folder: Annotated[Path, Argument(file_okay=False)]) -> None:
    """Make a workspace, ready for git, Snakemake and DVC."""
    from pareflow.flow.workspace import create_workspace

    create_workspace(folder)
    logger.info("In %s, edit params.yaml and run: snakemake --cores 4 reports/", folder)


@app.command()
def prune(
    source: Source,
    output: Output,
    ratio: Annotated[float, Option(min=0, max=0.99, help="The share of channels to remove.")],
    images: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, help="Photographs to compare with the original on."),
    ] = None,
    min_channels: Annotated[int, Option(min=1, help="No layer gets narrower than this.")] = 2,
    weights: Weights = None,
    preprocessing: Overrides = None,
) -> None:
    """Remove channels. Writes model.onnx and the checkpoint."""
    from pareflow.images.datasets import draw_from_folder
    from pareflow.measure.preview import preview_agreement
    from pareflow.models.card import DESCRIPTION, ONNX, TENSORS
    from pareflow.models.checkpoint import save_checkpoint
    from pareflow.models.delivery import delivering
    from pareflow.models.export import export_onnx
    from pareflow.prune.ratio import prune_by_ratio

    with host_lock(exclusive=False), delivering(output, [TENSORS, DESCRIPTION, ONNX]) as draft:
        original = _load(source, weights, preprocessing)
        pruned = prune_by_ratio(original, ratio, min_channels)
        logger.info("kept %.1f%% of the MACs", 100 * pruned.cost().macs / original.cost().macs)
        if images:
            crops = draw_from_folder(images, draft / "calibration", original.card.preprocessing)
            agreement = preview_agreement(original, pruned, crops)
            logger.info("agrees with the original on %.1f%% (%.1f to %.1f) of them", *agreement)
        save_checkpoint(pruned, draft)
        export_onnx(pruned, draft / ONNX)


@app.command()
def export(
    source: Source, output: Output, weights: Weights = None, preprocessing: Overrides = None
) -> None:
    """Write model.onnx, checked against PyTorch."""
    from pareflow.models.card import ONNX
    from pareflow.models.delivery import delivering
    from pareflow.models.export import export_onnx

    with host_lock(exclusive=False), delivering(output, [ONNX]) as draft:
        export_onnx(_load(source, weights, preprocessing), draft / ONNX)


@app.command()
def time(
    models: Annotated[
        list[Path], Argument(exists=True, dir_okay=False, help="The first is the baseline.")
    ],
    batch: Annotated[
        list[int] | None, Option(min=1, help="May be repeated. By default the model's own, or 1.")
    ] = None,
    shape: Annotated[
        list[str] | None, Option(help="For an input with free dimensions: NAME=1x3x224x224.")
    ] = None,
    threads: Annotated[int | None, Option(min=1, help="By default, every physical core.")] = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seconds: Annotated[float, Option(min=0.01, max=3600, help="Per model and batch size.")] = 2,
    output: Annotated[
        Path | None,
        Option("--output", "-o", file_okay=False, help="A folder for the samples and the host."),
    ] = None,
) -> None:
    """Time ONNX models side by side in ONNX Runtime."""
    import rich

    from pareflow.measure.latency import TIMINGS
    from pareflow.measure.onnx_files import time_onnx_files
    from pareflow.report.terminal import timings_table

    shapes = dict(map(_parse_shape, shape or []))
    with host_lock(exclusive=True):
        timings = time_onnx_files(
            models,
            batch_sizes=batch or [],
            shapes=shapes,
            threads=threads,
            device=device,
            seconds=seconds,
        )
    rich.print(timings_table(timings))
    if output:
        output.mkdir(parents=True, exist_ok=True)
        timings.save(output / TIMINGS)


def _parse_shape(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+)=([1-9]\d*(?:[x,][1-9]\d*)*)", text)):
        raise PareflowError(f"--shape {text} is not of the form NAME=1x3x224x224.")
    return match[1], [int(size) for size in re.split("[x,]", match[2])]


def _load(source: str, weights: Path | None, preprocessing: str | None) -> "Classifier":
    from pareflow.flow.settings import parse_preprocessing
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.loading import load_model

    sys.path.insert(0, "")  # as `python -m` does, for a module of the user's own
    if not Path(source).is_dir():
        return load_model(source, weights, parse_preprocessing(preprocessing or "{}"))
    if weights or preprocessing:
        raise PareflowError("A checkpoint has its own weights and preprocessing. Give neither.")
    return load_checkpoint(Path(source))
