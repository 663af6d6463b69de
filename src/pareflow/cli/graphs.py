"""`quantize` and `split`: the verbs that make ONNX files of an ONNX file."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pareflow.cli.options import Output, Overrides, parse_overrides
from pareflow.errors import PareflowError
from pareflow.locks import host_lock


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
    from pareflow.params.conversions import QuantizeParams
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
            preprocessing=parse_overrides(preprocessing) if preprocessing else None,
            cache=cache,
            ranging=Ranging(method, percentile, tensorrt_version),
            target=target,
            max_loss=max_loss,
        )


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
    from pareflow.partition.survey import CutSurvey
    from pareflow.partition.verify import Tolerances
    from pareflow.report.cut_table import cut_table

    if list_:
        graph = Graph(model)
        typer.echo(cut_table(graph, CutSurvey(graph, samples_for(graph, inputs, images).values[0])))
        return
    if not plan or not output:
        raise PareflowError("Give a plan and -o FOLDER, or --list to see the possible cuts.")
    chosen, tolerances, graph = read_plan(plan), Tolerances(atol, rtol), Graph(model)
    with host_lock(exclusive=is_timed(chosen)):
        split_into(output, graph, chosen, samples_for(graph, inputs, images), tolerances)
