"""`step.json`: what a folder was built from and what it holds. Freshness is judged by it alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pareflow.errors import some_of
from pareflow.flow.digests import Digests
from pareflow.flow.pipeline import Pipeline, Stage
from pareflow.formats import Stored

RECEIPT = "step.json"


@dataclass(frozen=True)
class Recipe:
    """Everything that a stage's output may depend on."""

    command: str
    params: dict[str, Any]
    inputs: dict[str, str]

    @classmethod
    def current(cls, stage: Stage, pipeline: Pipeline, digests: Digests) -> Self:
        inputs: dict[str, str] = {}
        for dep in (dep for dep in stage.deps if dep not in pipeline.unbuilt):
            # Going by the graph, not by what is on disk, leaves out removed variants' folders.
            within = [s.output for s in pipeline.stages.values() if s.output.is_relative_to(dep)]
            inputs |= {path.as_posix(): digests.of_path(path) for path in within or [dep]}
        return cls(stage.command, stage.params, inputs)

    def differences(self, other: Self) -> list[str]:
        mine, theirs = ({"the command": r.command, **r.params, **r.inputs} for r in (self, other))
        return [key for key in {**mine, **theirs} if mine.get(key) != theirs.get(key)]


@dataclass(frozen=True)
class Receipt(Stored, format="receipt", file=RECEIPT):
    """Holds no time or duration, so that the same work gives the same bytes."""

    stage: str
    recipe: Recipe
    outputs: dict[str, str]
    status: str  # `ok` or `skipped`
    reason: str

    def damaged_files(self, folder: Path, digests: Digests) -> list[str]:
        return [
            name
            for name, digest in self.outputs.items()
            if not (folder / name).is_file() or digests(folder / name) != digest
        ]


def is_damaged(folder: Path, digests: Digests) -> bool:
    """Whether the folder has a receipt and does not match it."""
    receipt = Receipt.find(folder)
    return bool(receipt.damaged_files(folder, digests)) if receipt else (folder / RECEIPT).exists()


def why_skipped(folder: Path) -> str | None:
    receipt = Receipt.find(folder)
    return (receipt.reason or "skipped") if receipt and receipt.status == "skipped" else None


def why_stale(stage: Stage, pipeline: Pipeline, digests: Digests) -> str | None:
    """Why the stage must run, given its inputs as they are on disk. None if it need not."""
    receipt = Receipt.find(stage.output)
    if receipt is None:
        return "not built yet"
    if damaged := receipt.damaged_files(stage.output, digests):
        return f"{some_of(damaged)} is damaged"
    if changed := Recipe.current(stage, pipeline, digests).differences(receipt.recipe):
        return f"{some_of(changed)} changed"
    return None


def stale_stages(pipeline: Pipeline, digests: Digests) -> dict[str, str]:
    """Every stage that is stale or follows a stale one, with the reason."""
    reasons: dict[str, str] = {}
    for stage in pipeline.in_order():
        waiting = [other.name for other in pipeline.upstream(stage) if other.name in reasons]
        reason = f"follows {some_of(waiting)}" if waiting else why_stale(stage, pipeline, digests)
        if reason:
            reasons[stage.name] = reason
    return reasons
