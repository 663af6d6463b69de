"""`pareflow VERB`: the pipeline's steps, one at a time and without a workspace.

Each verb imports what it needs, so that `--help` and `time` do not wait for torch.
"""

import logging
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
    ratio: Annotated[float | None, Option(help="The share of channels to remove.")] = None,
    macs: Annotated[float | None, Option(help="The share of the work to keep.")] = None,
    speedup: Annotated[float | None, Option(help="In ONNX Runtime, on this host.")] = None,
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
) -> None:
    """Shrink a model by a ratio or to a budget. Writes model.onnx and the checkpoint."""
    from pareflow.flow.settings import parse_section
    from pareflow.params import FinetuneParams, VariantParams

    tuning = parse_section(FinetuneParams, finetune) if finetune else None
    goal = {"ratio": ratio, "macs": macs, "speedup": speedup}
    params = parse_section(
        VariantParams, goal | {"repair": repair, "seed": seed, "finetune": tuning}
    )
    if not images and not params.unchanged and (repair == "refit" or tuning):
        raise PareflowError(
            "Give a folder of photographs with --images. Only --repair none needs none."
        )

    from pareflow.prune.standalone import prune_into
    from pareflow.prune.variant import Variant

    with host_lock(exclusive=params.is_timed()):
        model = _load(source, weights, preprocessing)
        prune_into(output, model, Variant.of(params.model_dump(), min_channels), images, max_images)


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
def quantize(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="A float ONNX file.")],
    output: Output,
    images: Annotated[
        Path, Option(exists=True, file_okay=False, help="Photographs; no labels needed.")
    ],
    max_images: Annotated[int, Option(min=2, help="The most photographs to draw.")] = 1024,
    preprocessing: Overrides = None,
    cache: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Use these ranges; do not calibrate.")
    ] = None,
    method: Literal["minmax", "percentile", "entropy", "mse"] = "mse",
    percentile: Annotated[float, Option(help="For that method.")] = 99.999,
    tensorrt_version: Annotated[int, Option(help="For the header of the cache.")] = 8601,
    target: Annotated[
        Literal["portable", "vnni"], Option(help="`vnni` is finer, and wrong on x86 without VNNI.")
    ] = "portable",
    max_loss: Annotated[float, Option(help="Points of top-1; 100 turns the guard off.")] = 1,
) -> None:
    """Calibrate, then write model.int8.onnx, the graphs for TensorRT, and calibration.cache."""
    from pareflow.flow.settings import parse_section
    from pareflow.params import QuantizeParams
    from pareflow.quantize.calibration import Ranging
    from pareflow.quantize.standalone import quantize_into

    numbers = {"percentile": percentile, "tensorrt_version": tensorrt_version, "max_loss": max_loss}
    parse_section(QuantizeParams, {"variants": [], **numbers})
    with host_lock(exclusive=False):
        quantize_into(
            output,
            model,
            images,
            max_images=max_images,
            preprocessing=_overrides(preprocessing) if preprocessing else None,
            cache=cache,
            ranging=Ranging(method, percentile, tensorrt_version),
            target=target,
            max_loss=max_loss,
        )


@app.command()
def split(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="Any ONNX file.")],
    plan: Annotated[
        Path | None, Argument(exists=True, help="A YAML file, or a folder of Glow profiles.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", file_okay=False, help="The folder to write to.")
    ] = None,
    inputs: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="An .npz file to verify on.")
    ] = None,
    images: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Or photographs to verify on.")
    ] = None,
    atol: Annotated[float, Option(help="Differences above this are counted.")] = 1e-6,
    rtol: Annotated[
        float, Option(help="With the optimiser on, the share of a tensor's range that fails.")
    ] = 1e-3,
    list_: Annotated[bool, Option("--list", help="Show the possible cuts instead.")] = False,
) -> None:
    """Split a model by a plan, and verify the parts. Writes them and manifest.json."""
    from pareflow.partition.graph import Graph
    from pareflow.partition.plan import is_timed, read_plan
    from pareflow.partition.standalone import samples_for, split_into
    from pareflow.partition.survey import Survey
    from pareflow.partition.verify import Tolerances
    from pareflow.report.cut_table import cut_table

    if list_:
        graph = Graph(model)
        typer.echo(cut_table(graph, Survey(graph, samples_for(graph, inputs, images).values[0])))
        return
    if not plan or not output:
        raise PareflowError("Give a plan and -o FOLDER, or --list to see the possible cuts.")
    chosen, tolerances, graph = read_plan(plan), Tolerances(atol, rtol), Graph(model)
    with host_lock(exclusive=is_timed(chosen)):
        split_into(output, graph, chosen, samples_for(graph, inputs, images), tolerances)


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


def _overrides(preprocessing: str | None) -> dict[str, Any]:
    from pareflow.flow.settings import parse_section
    from pareflow.params import PreprocessingParams

    return parse_section(PreprocessingParams, preprocessing or {}).model_dump(exclude_none=True)


def _load(source: str, weights: Path | None, preprocessing: str | None) -> "Classifier":
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.loading import load_model

    sys.path.insert(0, "")  # as `python -m` does, for a module of the user's own
    if not Path(source).is_dir():
        return load_model(source, weights, _overrides(preprocessing))
    if weights or preprocessing:
        raise PareflowError("A checkpoint has its own weights and preprocessing. Give neither.")
    return load_checkpoint(Path(source))
