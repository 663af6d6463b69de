"""`split`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pareflow.cli.options import configured
from pareflow.delivery import deliver, drafting
from pareflow.errors import PareflowError
from pareflow.locks import host_lock
from pareflow.partition.config import SplitConfig, Tolerances
from pareflow.partition.manifest import Manifest
from pareflow.partition.plan import read_plan

if TYPE_CHECKING:
    from pareflow.partition.whole import Data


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
    from pareflow.partition.whole import WholeModel
    from pareflow.report.cut_table import cut_table

    if inputs and images:
        raise PareflowError("Give --inputs or --images, not both.")
    with _photographs(images, model) if images else nullcontext(inputs) as data:
        if list_:
            typer.echo(cut_table(WholeModel(model, data)))
        elif plan and output:
            split_into(output, model, data, SplitConfig.of(config, plan=read_plan(plan)))
        else:
            raise PareflowError("Give a plan and -o FOLDER, or --list to see the possible cuts.")


def split_into(folder: Path, model: Path, data: "Data", config: SplitConfig) -> None:
    """Replaces an earlier split in `folder`, and nothing else."""
    from pareflow.models.artifact import onnx_artifact
    from pareflow.partition import splitter

    earlier = manifest.files if (manifest := Manifest.find(folder)) else []
    if any((folder / name).resolve() == model.resolve() for name in earlier):
        raise PareflowError(f"{model} is a part of the split in {folder}. Choose another folder.")
    with host_lock(exclusive=config.plan.is_timed()), drafting(folder) as draft:
        written = splitter.split(onnx_artifact(model), data, config, draft).files
        spent = [name for name in earlier if name not in written]
        deliver(draft, folder, [*written, *spent], is_ours=lambda file: file.name in earlier)


@contextmanager
def _photographs(images: Path, model: Path) -> Iterator["Data"]:
    from pareflow.graph.files import read_onnx
    from pareflow.images.sets import draw_from_folder
    from pareflow.models.metadata import card_in
    from pareflow.partition.whole import PHOTOGRAPHS

    if not (card := card_in(read_onnx(model), model)):
        raise PareflowError(
            f"pareflow did not export {model}, so its preprocessing is not known. Save "
            "preprocessed photographs with np.savez, and give them with --inputs."
        )
    with tempfile.TemporaryDirectory() as scratch:
        yield draw_from_folder(images, Path(scratch, "crops"), card.preprocessing, PHOTOGRAPHS)
