"""From a model and a plan to verified parts and their manifest."""

import logging
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pareflow.errors import PareflowError, some_of
from pareflow.graph.difference import bytes_in
from pareflow.partition.balance import balanced_ends
from pareflow.partition.boundaries import Observed, boundary_types, rank_varies
from pareflow.partition.config import Tolerances
from pareflow.partition.cuts import assign_cuts
from pareflow.partition.explicit import additions, assign_explicit
from pareflow.partition.glow import assign_glow
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Assignment, Part, lay_out
from pareflow.partition.manifest import Manifest, PartEntry
from pareflow.partition.plan import Balanced, Cuts, Explicit, Plan
from pareflow.partition.samples import Samples
from pareflow.partition.survey import CutSurvey
from pareflow.partition.verify import Verifier, run_whole
from pareflow.partition.writing import PartWriter, data_file_of

logger = logging.getLogger(__name__)


def split(
    graph: Graph, plan: Plan, samples: Samples, folder: Path, tolerances: Tolerances
) -> Manifest:
    """Writes into the empty `folder`. The manifest is there only if the parts equal the whole."""
    parts, notes = plan_parts(graph, plan, samples)
    names = [name for part in parts for name in part.outputs]
    runs, types = run_whole(graph, names, samples.values, optimised=False)
    observed = {name: Observed(types[name], [run[name] for run in runs]) for name in names}
    manifest = write_parts(graph, parts, folder, observed, fed=samples.values[0].keys())
    del runs, observed
    verifier = Verifier(graph, folder, manifest, samples.values, tolerances)
    notes = [*graph.notes, *notes, *manifest.notes]
    manifest = replace(manifest, notes=notes, verification=verifier.verify(samples.origin))
    manifest.save(folder)
    _log(manifest)
    return manifest


def plan_parts(graph: Graph, plan: Plan, samples: Samples) -> tuple[list[Part], list[str]]:
    if isinstance(plan, Cuts):
        assignment = assign_cuts(graph, plan.names)
    elif isinstance(plan, Explicit):
        assignment = assign_explicit(graph, plan)
    elif isinstance(plan, Balanced):
        assignment = _assign_balanced(graph, plan, samples)
    else:
        assignment = assign_glow(graph, plan.folder)
    parts = lay_out(graph, assignment)
    added = additions(plan, parts) if isinstance(plan, Explicit) else []
    return parts, [*assignment.notes, *added]


def write_parts(
    graph: Graph,
    parts: Sequence[Part],
    folder: Path,
    observed: Mapping[str, Observed],
    fed: Collection[str] = (),
) -> Manifest:
    made = [name for part in parts for name in part.outputs if name in graph.makers]
    boundaries, guessed = boundary_types(graph, made, observed)
    # Some exporters list every weight as an input. Otherwise, such a weight is a default.
    defaults = graph.weights & graph.declared_inputs.keys()
    if graph.model.ir_version < 4 or len(defaults) == len(graph.weights) > 1:
        defaults.intersection_update(fed)
    writer, entries = PartWriter(graph, boundaries), []
    for number, part in enumerate(parts, 1):
        writer.write(part, file := folder / f"part_{number}.onnx")
        data = data_file_of(file.name) if (folder / data_file_of(file.name)).exists() else None
        size = sum((folder / name).stat().st_size for name in (file.name, data) if name)
        inputs = [*part.inputs, *(name for name in part.weights if name in defaults)]
        entries.append(PartEntry(file.name, inputs, [*part.outputs], len(part.nodes), size, data))
    crossing = [name for part in parts for name in part.inputs if name in graph.makers]
    notes = []
    if varying := [n for n in crossing if n in observed and rank_varies(observed[n].values)]:
        notes.append(
            f"The rank of {some_of(varying)} depends on the inputs, so the parts declare none. "
            "ONNX Runtime accepts that, and the ONNX checker does not."
        )
    if guessed := [name for name in guessed if name in crossing and name not in varying]:
        notes.append(
            f"ONNX cannot infer the rank of {some_of(guessed)}. The parts declare the rank seen "
            "with these inputs, and leave every dimension free."
        )
    return Manifest(
        source=graph.file.name,
        inputs=[n for n in graph.declared_inputs if n in defaults or n not in graph.weights],
        outputs=graph.outputs,
        parts=entries,
        boundary_bytes={n: bytes_in(observed[n].values[0]) for n in crossing if n in observed},
        notes=notes,
    )


def _assign_balanced(graph: Graph, plan: Balanced, samples: Samples) -> Assignment:
    if plan.count > len(graph.steps):
        raise PareflowError(
            f"{graph.file} has {len(graph.steps)} nodes to share out, so some of {plan.count} "
            "parts would be empty."
        )
    survey = CutSurvey(graph, samples.values[0])
    crossing = [place.crossing_bytes for place in survey.places()]
    ends = balanced_ends(survey.costs(plan.by), crossing, plan.count)
    owners = {step: bisect_left(ends, index) for index, step in enumerate(graph.steps)}
    after = some_of([graph.label(graph.steps[end]) for end in ends], 20)
    return Assignment(
        owners, [[]] * plan.count, [f"Balanced by {plan.by}, with cuts after {after}."]
    )


def _log(manifest: Manifest) -> None:
    result = manifest.verification
    assert result
    for note in (*manifest.notes, *result.notes):
        logger.info("%s", note)
    off, on = result.unoptimised, result.optimised
    logger.info(
        "%d parts equal the whole on %s. Optimiser off: %s. On: largest difference %.2g, with %d "
        "of %d values above %g",
        len(manifest.parts),
        result.inputs,
        "bit for bit" if off.identical else f"largest difference {off.largest:.2g}",
        on.largest,
        on.above_atol,
        on.values,
        result.atol,
    )
