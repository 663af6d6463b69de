"""Parts from Glow's profiles: a file for each, which lists the outputs of its nodes."""

import re
from pathlib import Path

from pareflow.errors import PareflowError
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Layout, lay_out
from pareflow.partition.plan import profile_files
from pareflow.yaml_files import read_documents

_MAX_BYTES = 8 * 2**20


def lay_out_glow(graph: Graph, folder: Path) -> Layout:
    """Nodes that Glow fused are in no profile, and so follow their producer."""
    if len(files := profile_files(folder)) < 2:
        raise PareflowError(f"{folder} needs a Glow profile (.yaml) for each of at least 2 parts.")
    # Glow names a node after its output if it has no name, and writes punctuation as `_`.
    names = {graph.nodes[i].name or graph.nodes[i].output[0]: i for i in graph.steps}
    known = {re.sub(r"\W", "_", name): index for name, index in names.items()} | names
    owners, notes = dict[int, int](), []
    for number, file in enumerate(files):
        found = (known.get(n, known.get(re.sub(r"__\d+$", "", n))) for n in _listed(file))
        if not (listed := {index for index in found if index is not None}):
            raise PareflowError(f"{file} lists no node of {graph.file}. Is it another model's?")
        for index in sorted(listed):
            if owners.setdefault(index, number) != number:
                notes.append(
                    f"{graph.label(index)} is listed in {files[owners[index]].name} and in "
                    f"{file.name}. It goes to the earlier part."
                )
    return lay_out(graph, owners, [()] * len(files)), notes


def _listed(file: Path) -> list[str]:
    documents = read_documents(file, _MAX_BYTES)
    entries = documents[-1] if documents and isinstance(documents[-1], list) else []
    names = [entry.get("NodeOutputName") for entry in entries if isinstance(entry, dict)]
    if not names or not all(isinstance(name, str) for name in names):
        raise PareflowError(f"{file} is not a Glow profile, which lists each NodeOutputName.")
    return [re.sub(r":\d+$", "", str(name)) for name in names]
