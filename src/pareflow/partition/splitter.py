"""From a model and a plan to verified parts and their manifest."""

import logging
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from pareflow.errors import PareflowError, some_of
from pareflow.models.artifact import Artifact
from pareflow.partition.balance import balanced_ends
from pareflow.partition.config import SplitConfig
from pareflow.partition.cuts import lay_out_cuts
from pareflow.partition.explicit import lay_out_explicit
from pareflow.partition.glow import lay_out_glow
from pareflow.partition.layout import Layout, lay_out
from pareflow.partition.manifest import Manifest
from pareflow.partition.plan import Measure, SplitPlan
from pareflow.partition.survey import CutSurvey
from pareflow.partition.verify import Verifier
from pareflow.partition.whole import Data, WholeModel
from pareflow.partition.writing import write_parts

logger = logging.getLogger(__name__)


def split(model: Artifact, data: Data, config: SplitConfig, out: Path) -> Manifest:
    """Writes into the empty `out`. The manifest is there only if the parts equal the whole."""
    whole = WholeModel(model.file, data)
    parts, notes = plan_parts(whole, config.plan)
    observed = whole.observe([name for part in parts for name in part.outputs])
    manifest = write_parts(whole.graph, parts, out, observed, fed=whole.samples[0])
    verification = Verifier(whole, out, manifest.parts, config).verify(observed)
    notes = [*whole.graph.notes, *notes, *manifest.notes]
    manifest = replace(manifest, notes=notes, verification=verification)
    manifest.save(out)
    for note in (*notes, *verification.notes):
        logger.info("%s", note)
    logger.info("%d parts equal the whole %s", len(parts), verification.summary)
    return manifest


def plan_parts(whole: WholeModel, plan: SplitPlan) -> Layout:
    if plan.cuts:
        return lay_out_cuts(whole.graph, plan.cuts)
    if plan.glow:
        return lay_out_glow(whole.graph, Path(plan.glow))
    if isinstance(plan.parts, list):
        return lay_out_explicit(whole.graph, plan.parts)
    return _lay_out_balanced(whole, plan.parts, plan.by)


def _lay_out_balanced(whole: WholeModel, count: int, by: Measure) -> Layout:
    graph = whole.graph
    if count > len(graph.steps):
        raise PareflowError(
            f"{graph.file} has {len(graph.steps)} nodes to share out, so some of {count} parts "
            "would be empty."
        )
    survey = CutSurvey(whole)
    crossing = [place.crossing_bytes for place in survey.places()]
    ends = balanced_ends(survey.costs(by), crossing, count)
    owners = {step: bisect_left(ends, index) for index, step in enumerate(graph.steps)}
    after = some_of([graph.label(graph.steps[end]) for end in ends], 20)
    return lay_out(graph, owners, [()] * count), [f"Balanced by {by}, with cuts after {after}."]
