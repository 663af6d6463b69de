"""`pareflow VERB`: the pipeline's steps, one at a time and without a workspace.

Each verb imports what it needs, so that `--help` and `time` do not wait for torch.
"""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from pareflow.cli.engines import doctor, engine, install_gpu
from pareflow.cli.evaluate import evaluate
from pareflow.cli.models import export, prune
from pareflow.cli.optimize import optimize
from pareflow.cli.paddle import paddle
from pareflow.cli.quantize import quantize
from pareflow.cli.results import compare, time
from pareflow.cli.split import split
from pareflow.console import console

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Shrink a vision model, time it, and see what that costs in accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def init(folder: Annotated[Path, typer.Argument(file_okay=False)]) -> None:
    """Make a workspace, ready for git, Snakemake and DVC."""
    from pareflow.flow.workspace import create_workspace

    create_workspace(folder)
    logger.info("In %s, edit params.yaml and run: snakemake --cores 4 reports/", folder)


_STEPS = (prune, export, quantize, split, engine, paddle, time, evaluate, compare)
for verb in (optimize, init, *_STEPS, doctor, install_gpu):
    app.command()(verb)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleared away
    with console("pareflow"):
        app()
