"""Direct use of DVC's cache, so that neither tool redoes the other's work."""

import logging
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_internals import Repository
from pareflow.flow.outputs import remove_output, require_no_strays, set_aside
from pareflow.flow.pipeline import PROBE, REPORTS, VERIFY, Pipeline, Stage
from pareflow.flow.receipts import RECEIPT, Receipt, is_damaged, why_stale
from pareflow.formats import hash_of

logger = logging.getLogger(__name__)

_LOCK = Path("dvc.lock")


def restore_built_stages(pipeline: Pipeline, wanted: Collection[str]) -> None:
    """Check out each wanted stage that DVC has seen built from the same inputs."""
    digests = Digests()
    unready: set[str] = set()
    with _locked_repository() as repo:
        for stage in pipeline.in_order():
            if any(other.name in unready for other in pipeline.upstream(stage)):
                unready.add(stage.name)
            elif why_stale(stage, pipeline, digests):
                if stage.name in wanted:
                    _restore(stage, repo, digests)
                if why_stale(stage, pipeline, digests):
                    unready.add(stage.name)
                elif stage.cached:
                    logger.info("restored %s from DVC's cache", stage.output)


def _restore(stage: Stage, repo: Repository, digests: Digests) -> None:
    if not stage.cached:  # built now, or the stages after it could not be looked up
        if subprocess.run(stage.command, shell=True).returncode:
            raise PareflowError(f"{stage.name} failed.")
        return
    require_no_strays([stage.output])
    remove_output(stage.output, digests)
    repo.restore(stage.name)
    if is_damaged(stage.output, digests):
        evict_damaged_copies(stage.output)


def commit_stages(fresh: Collection[Stage]) -> None:
    """`dvc commit --force`. It must get no stale stage, which DVC would then take as done."""
    require_no_strays(stage.output for stage in fresh)
    with _locked_repository() as repo:
        repo.commit(PROBE, cached=False)
        for stage in fresh:
            repo.commit(stage.name, cached=stage.cached)
        if any(stage.output == REPORTS for stage in fresh):
            repo.commit(VERIFY)
    close_the_record(fresh)


def is_recorded(stages: Iterable[Stage]) -> bool:
    with _locked_repository() as repo:
        return not _unrecorded(stages, repo)


def close_the_record(stages: Collection[Stage]) -> None:
    """DVC only logs a file that it fails to cache, and then writes `dvc.lock` as if it had not."""
    with Repository.open() as repo:
        for stage in stages:
            repo.disown(stage.output)
        missing = _unrecorded(stages, repo)
        hidden = [str(file) for file in missing if repo.hides(file)]
    if hidden:
        raise PareflowError(
            f".dvcignore hides {some_of(hidden)} from DVC. List there each file that a step writes."
        )
    if missing:
        raise PareflowError(
            f"DVC could not record {some_of(list(map(str, missing)))}. If the disk is full, make "
            "room. Then run the same command again."
        )


def _unrecorded(stages: Iterable[Stage], repo: Repository) -> list[Path]:
    """The files of these stages that `dvc push` would not have, or would have of another run."""
    missing = []
    for stage in stages:
        if stage.cached and (receipt := Receipt.find(stage.output)):
            listed = repo.recorded(stage.name)
            if listed.get(RECEIPT) != hash_of(stage.output / RECEIPT, "md5"):
                listed.pop(RECEIPT, None)
            missing += [
                stage.output / name
                for name in (*receipt.outputs, RECEIPT)
                if name not in listed or not repo.has(listed[name])
            ]
    return missing


def evict_damaged_copies(folder: Path) -> None:
    """Delete cached files that this folder's may have come from, if they fail their own hash."""
    sizes = {file.stat().st_size for file in folder.rglob("*") if file.is_file()}
    with Repository.open() as repo:
        cache = repo.cache
    for file in cache.glob("??/*"):
        named = file.parent.name + file.name
        if not file.suffix and file.stat().st_size in sizes and hash_of(file, "md5") != named:
            file.unlink()


@contextmanager
def _locked_repository() -> Iterator[Repository]:
    with Repository.open(locked=True) as repo:
        if not repo.can_read(_LOCK):  # the receipts hold all that is needed to write it again
            set_aside(_LOCK)
        yield repo
