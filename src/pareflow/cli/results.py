"""`time` and `compare`: the verbs that show a table."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pareflow.cli.options import ShapeOptions, parse_shapes
from pareflow.delivery import delivering
from pareflow.locks import host_lock


def time(
    models: Annotated[
        list[Path], Argument(exists=True, dir_okay=False, help="The first is the baseline.")
    ],
    runtime: Annotated[
        list[str] | None, Option(help="May be repeated. By default onnxruntime.")
    ] = None,
    batch: Annotated[
        list[int] | None, Option(min=1, help="May be repeated. By default the model's own, or 1.")
    ] = None,
    shape: ShapeOptions = None,
    threads: Annotated[int | None, Option(min=1, help="By default, every physical core.")] = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seconds: Annotated[float, Option(min=0.01, max=3600, help="Per model and batch size.")] = 2,
    output: Annotated[
        Path | None,
        Option("--output", "-o", file_okay=False, help="A folder for the samples and the host."),
    ] = None,
) -> None:
    """Time ONNX models side by side, in each precision that a runtime has here."""
    import rich

    from pareflow.measure.files import time_onnx_files
    from pareflow.measure.timings import Timings
    from pareflow.report.terminal import timings_table

    shapes = parse_shapes(shape)
    delivery = delivering(output, [Timings.FILE], Timings.accounts_for) if output else nullcontext()
    with host_lock(exclusive=True), delivery as draft:
        timings = time_onnx_files(
            models,
            runtimes=runtime or ["onnxruntime"],
            batch_sizes=batch or [],
            shapes=shapes,
            threads=threads,
            device=device,
            seconds=seconds,
        )
        rich.print(timings_table(timings))
        if draft:
            timings.save(draft)


def compare(
    runs: Annotated[
        list[str] | None,
        Argument(
            help="Experiments, commits, workspaces or results.csv files. By default, this "
            "workspace and its experiments."
        ),
    ] = None,
    batch: Annotated[int | None, Option(min=1, help="By default, the first run's first.")] = None,
) -> None:
    """Put experiments, or other hosts' results, side by side."""
    import rich

    from pareflow.flow.experiments import current_experiments, results_of
    from pareflow.report.comparison import comparison_table, read_results

    names = runs or current_experiments() or ["workspace"]
    rich.print(comparison_table({n: read_results(results_of(n), n) for n in names}, batch))
