"""What a script in `workflow/scripts/` is given, and how its output comes to count as done."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from pareflow.console import console, logged_to
from pareflow.errors import PareflowError, UnavailableError, did_you_mean, some_of
from pareflow.flow.cluster import require_a_host_to_measure
from pareflow.flow.digests import Digests, combined
from pareflow.flow.launch import stage_name
from pareflow.flow.outputs import remove_output, require_no_strays
from pareflow.flow.pipeline import ARTIFACTS, STATE, Pipeline, Stage
from pareflow.flow.probe import (
    make_user_modules_importable,
    require_current_findings,
    require_watched_imports,
)
from pareflow.flow.receipts import Receipt, Recipe, why_skipped, why_stale
from pareflow.flow.settings import child
from pareflow.locks import host_lock, lock
from pareflow.models.artifact import ORIGINAL, Artifact, artifacts_in, save_artifacts
from pareflow.models.trust import trusting
from pareflow.params import Params
from pareflow.params.usage import backends_of, models_of

logger = logging.getLogger(__name__)


class Skip(UnavailableError):  # noqa: N818 - not an error
    """Raise in a step that cannot run here. The reason goes into its receipt."""


@dataclass(frozen=True)
class Step:
    variant: str  # empty outside a `foreach`
    params: Params  # only the keys that the stage declares can be read
    output: Path  # an empty folder, moved into place if the step succeeds
    state: Path  # for what must outlive a failed attempt at the same inputs; not yet created
    digest: Callable[[Path], str]
    _stage: Stage
    _pipeline: Pipeline

    @property
    def backends(self) -> list[str]:
        """Those that the parameters give this stage. An edit to any other does not rerun it."""
        return backends_of(self._stage.step, self.variant, self._pipeline.params)

    def artifacts(self, *steps: str) -> list[Artifact]:
        """The models that earlier steps made, or could not make, for this stage."""
        folders = (folder for step in steps for folder in self._folders(step).values())
        return [artifact for folder in folders for artifact in artifacts_in(folder)]

    def artifact(self, step: str) -> Artifact:
        """The one model of an earlier step. If it is absent, this step is skipped."""
        (model,) = self.artifacts(step)
        if not model.exists:
            raise Skip(model.reason)
        return model

    def photographs(self, role: str) -> Path:
        """So that what makes or chooses a model cannot reach those that evaluate it."""
        folder = self.input("data") / role
        if not any(map(folder.is_relative_to, self._stage.deps)):
            raise PareflowError(f"The script reads {folder}. Add that to its deps in dvc.yaml.")
        return folder

    def inputs(self, step: str) -> dict[str, Path]:
        """The folders of an earlier step that this stage depends on, by variant, if not skipped."""
        return {name: f for name, f in self._folders(step).items() if not why_skipped(f)}

    def skipped(self, step: str) -> dict[str, str]:
        """The reasons for the others."""
        return {name: why for name, f in self._folders(step).items() if (why := why_skipped(f))}

    def input(self, step: str) -> Path:
        """The one folder of an earlier step. If that step was skipped, so is this one."""
        (folder,) = self._folders(step).values()
        if reason := why_skipped(folder):
            raise Skip(reason)
        return folder

    def _folders(self, step: str) -> dict[str, Path]:
        upstream = self._pipeline.upstream(self._stage)
        folders = {stage.variant: stage.output for stage in upstream if stage.step == step}
        # A step may have no variants, or not this one.
        if not folders and not any(d.is_relative_to(ARTIFACTS / step) for d in self._stage.deps):
            raise PareflowError(
                f"The script reads from `{step}`. Add that to its deps in dvc.yaml."
            )
        return folders


Work = Callable[[Step], list[Artifact] | None]  # a step that makes models returns them


def run_step(work: Work) -> None:
    """Run `work` as the stage named by the script, and by its argument if it has one."""
    name = stage_name()
    with console(name):
        make_user_modules_importable()
        pipeline = Pipeline.load()
        if name not in pipeline.stages:
            raise PareflowError(f"dvc.yaml has no such stage.{did_you_mean(name, pipeline.stages)}")
        stage = pipeline.stages[name]
        if stage.host_bound:
            require_a_host_to_measure()
        with (
            lock(STATE / "locks" / name, holder="an earlier run of this step"),
            host_lock(exclusive=stage.exclusive),
            trusting(pipeline.params.model.source),
        ):
            _bring_up_to_date(stage, pipeline, work)
        if os.environ.get("DVC_STAGE") == name:  # DVC would now delete a file saved meanwhile
            require_no_strays(other.output for other in pipeline.stages.values())


def _bring_up_to_date(stage: Stage, pipeline: Pipeline, work: Work) -> None:
    digests = Digests()
    require_current_findings(stage, pipeline, digests)
    _require_whole_inputs(stage, pipeline, digests)
    if why_stale(stage, pipeline, digests) is None:
        logger.info("up to date")
        return
    with logged_to(STATE / "logs" / f"{stage.name}.log"):
        _build(stage, pipeline, work, digests)


def _build(stage: Stage, pipeline: Pipeline, work: Work, digests: Digests) -> None:
    recipe = Recipe.current(stage, pipeline, digests)
    draft = STATE / "drafts" / stage.name
    shutil.rmtree(draft, ignore_errors=True)  # left by a killed run
    draft.mkdir(parents=True)
    states = STATE / "attempts" / stage.name
    state = states / combined(asdict(recipe))
    params = cast(Params, _Declared(pipeline.params, stage.params))
    started, status, reason = time.monotonic(), "ok", ""
    try:
        try:
            made = work(Step(stage.variant, params, draft, state, digests, stage, pipeline))
        except UnavailableError as skip:
            status, reason = "skipped", str(skip)
            _stand_in_for_files(stage, pipeline, draft, reason)
            made = [
                Artifact(stage.variant or ORIGINAL, *kind, status="skipped", reason=reason)
                for kind in models_of(stage.step, stage.variant, pipeline.params)
            ]
        if made:
            save_artifacts(made, draft)
        for model in (each for each in made or () if each.status == "failed"):
            logger.warning("%s failed: %s", model.precision, model.reason)
        _require_same_recipe(stage, recipe, digests)
        require_current_findings(stage, pipeline, digests)
        require_watched_imports(stage)
        Receipt(stage.name, recipe, digests.of_folder(draft), status, reason).save(draft)
        _replace(stage.output, draft, digests)
        shutil.rmtree(states, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if reason:
        logger.warning("skipped: %s", reason)
    else:
        logger.info("built %s in %.1f s", stage.output, time.monotonic() - started)


def _stand_in_for_files(stage: Stage, pipeline: Pipeline, draft: Path, reason: str) -> None:
    """DVC wants every dep to exist, even one that a skipped step would have written."""
    for dep in {dep for other in pipeline.stages.values() for dep in other.deps}:
        if stage.output in dep.parents:
            (draft / dep.relative_to(stage.output)).write_text(reason, encoding="utf-8")


def _require_whole_inputs(stage: Stage, pipeline: Pipeline, digests: Digests) -> None:
    for other in pipeline.upstream(stage):
        receipt = Receipt.find(other.output)
        if receipt is None or receipt.damaged_files(other.output, digests):
            raise PareflowError(
                f"{other.output} is missing or damaged. Rebuild it with `snakemake --cores 4` or "
                "`dvc repro`."
            )


def _require_same_recipe(stage: Stage, recipe: Recipe, digests: Digests) -> None:
    # DVC records params and deps after the command ends, and would file this output under them.
    pipeline = Pipeline.load()
    now = Recipe.current(pipeline.stages.get(stage.name, stage), pipeline, digests)
    if changed := now.differences(recipe):
        raise PareflowError(f"{some_of(changed)} changed while the step ran. Run it again.")


def _replace(output: Path, draft: Path, digests: Digests) -> None:
    require_no_strays([output])
    remove_output(output, digests)
    output.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(draft, output)


class _Declared:
    """A view of the parameters that refuses what the stage does not declare in `dvc.yaml`."""

    def __init__(self, section: Any, declared: Collection[str], prefix: str = "") -> None:
        self._section, self._declared, self._prefix = section, declared, prefix

    def __getattr__(self, name: str) -> Any:
        key = self._prefix + name
        if key in self._declared or any(d.startswith(f"{key}.") for d in self._declared):
            value = child(self._section, name)
            return value if key in self._declared else _Declared(value, self._declared, f"{key}.")
        raise PareflowError(f"The script reads `{key}`. Add that to its params in dvc.yaml.")

    __getitem__ = __getattr__
