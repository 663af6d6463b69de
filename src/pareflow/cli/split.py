"""`split`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pareflow.cli.options import configured
from pareflow.errors import PareflowError
from pareflow.locks import host_lock
from pareflow.partition.config import Tolerances


@configured()
def split(
    config: Tolerances,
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
    list_: Annotated[bool, Option("--list", help="Show the possible cuts instead.")] = False,
) -> None:
    """Split a model by a plan, and verify the parts. Writes them and manifest.json."""
    from pareflow.partition.graph import Graph
    from pareflow.partition.plan import is_timed, read_plan
    from pareflow.partition.standalone import samples_for, split_into
    from pareflow.partition.survey import CutSurvey
    from pareflow.report.cut_table import cut_table

    if list_:
        graph = Graph(model)
        typer.echo(cut_table(graph, CutSurvey(graph, samples_for(graph, inputs, images).values[0])))
        return
    if not plan or not output:
        raise PareflowError("Give a plan and -o FOLDER, or --list to see the possible cuts.")
    chosen, graph = read_plan(plan), Graph(model)
    with host_lock(exclusive=is_timed(chosen)):
        split_into(output, graph, chosen, samples_for(graph, inputs, images), config)
