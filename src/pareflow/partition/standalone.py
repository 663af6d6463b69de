"""`pareflow split`: one model and one plan, without a workspace."""

import tempfile
from pathlib import Path

from pareflow.errors import PareflowError
from pareflow.models.delivery import deliver, drafting
from pareflow.models.metadata import card_in
from pareflow.partition.graph import Graph
from pareflow.partition.manifest import MANIFEST, Manifest
from pareflow.partition.plan import Plan
from pareflow.partition.samples import PHOTOGRAPHS, Samples, from_photographs, read_samples
from pareflow.partition.splitter import split
from pareflow.partition.verify import Tolerances
from pareflow.partition.writing import data_file_of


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
    from pareflow.images.datasets import draw_from_folder  # OpenCV is needed only here

    with tempfile.TemporaryDirectory() as scratch:
        crops = draw_from_folder(images, Path(scratch, "crops"), card.preprocessing, PHOTOGRAPHS)
        return from_photographs(crops.batches(1), graph)


def split_into(
    folder: Path, graph: Graph, plan: Plan, samples: Samples, tolerances: Tolerances
) -> None:
    """Replaces an earlier split in `folder`, and nothing else."""
    try:
        earlier = _files_of(Manifest.load(folder / MANIFEST))
    except PareflowError:
        earlier = []
    if any((folder / name).resolve() == graph.file.resolve() for name in earlier):
        raise PareflowError(
            f"{graph.file} is a part of the split in {folder}. Choose another folder."
        )
    with drafting(folder) as draft:
        written = _files_of(split(graph, plan, samples, draft, tolerances))
        names = [name for name in written if (draft / name).exists() and name != MANIFEST]
        names += [name for name in earlier if name not in (*names, MANIFEST)]
        deliver(draft, folder, [*names, MANIFEST], is_ours=lambda file: file.name in earlier)


def _files_of(manifest: Manifest) -> list[str]:
    return [MANIFEST, *(name for p in manifest.parts for name in (p.file, data_file_of(p.file)))]
