"""`evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pareflow.cli.options import Classes, Overrides, TaskName, require_task
from pareflow.locks import host_lock
from pareflow.sections import Device


def evaluate(
    models: Annotated[
        list[Path],
        Argument(
            exists=True,
            help="ONNX files, checkpoints or recommended folders. The first is the baseline.",
        ),
    ],
    images: Annotated[
        Path, Option(exists=True, file_okay=False, help="A folder per class gives top-1.")
    ],
    classes: Classes = None,
    task: TaskName = None,
    preprocessing: Overrides = None,
    max_images: Annotated[int, Option(min=1, help="The most photographs to draw.")] = 50_000,
    device: Device = "auto",
    trust: Annotated[bool, Option("--trust", help="Let a checkpoint run its code.")] = False,
) -> None:
    """Score models on the same photographs, with paired intervals."""
    import rich

    from pareflow.cli.models import look_for_modules_here
    from pareflow.cli.photographs import preprocessing_of
    from pareflow.measure.evaluation import entrant_at, evaluate_models
    from pareflow.models.trust import trusting
    from pareflow.report.terminal import qualities_table

    require_task(task)
    if trust:
        look_for_modules_here()
    entrants = [entrant_at(path, lambda f: preprocessing_of(f, preprocessing)) for path in models]
    with host_lock(exclusive=False), trusting(trust):
        qualities = evaluate_models(entrants, images, classes, max_images, device)
    rich.print(qualities_table(list(map(str, models)), qualities))
