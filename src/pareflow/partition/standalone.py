"""`pareflow split`: one model and one plan, without a workspace."""

import tempfile
from pathlib import Path

from pareflow.delivery import deliver, drafting
from pareflow.errors import PareflowError
from pareflow.models.metadata import card_in
from pareflow.partition.config import Tolerances
from pareflow.partition.graph import Graph
from pareflow.partition.manifest import Manifest
from pareflow.partition.plan import Plan
from pareflow.partition.samples import PHOTOGRAPHS, Samples, from_photographs, read_samples
from pareflow.partition.splitter import split


def samples_for(graph: Graph, inputs: Path | None, images: Path | None) -> Samples:
    if inputs and images:
        raise PareflowError("Give --inputs or --images, not both.")
    if not images:
        return read_samples(inputs, graph) if inputs else Samples(graph)
    if not (card := card_in(graph.model, graph.file)):
        raise PareflowError(
            f"pareflow did not export {graph.file}, so its preprocessing is not known. Save "
            "preprocessed photographs with np.savez, and give them with --inputs."
        )
    from pareflow.images.sets import draw_from_folder  # OpenCV is needed only here

    with tempfile.TemporaryDirectory() as scratch:
        crops = draw_from_folder(images, Path(scratch, "crops"), card.preprocessing, PHOTOGRAPHS)
        return from_photographs(crops.batches(1), graph)


def split_into(
    folder: Path, graph: Graph, plan: Plan, samples: Samples, tolerances: Tolerances
) -> None:
    """Replaces an earlier split in `folder`, and nothing else."""
    earlier = manifest.files if (manifest := Manifest.find(folder)) else []
    if any((folder / name).resolve() == graph.file.resolve() for name in earlier):
        raise PareflowError(
            f"{graph.file} is a part of the split in {folder}. Choose another folder."
        )
    with drafting(folder) as draft:
        written = split(graph, plan, samples, draft, tolerances).files
        spent = [name for name in earlier if name not in written]
        deliver(draft, folder, [*written, *spent], is_ours=lambda file: file.name in earlier)
