"""Direct use of DVC's cache, so that neither tool redoes the other's work."""

import hashlib
import logging
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo, lock_repo
from dvc.scm import SCMError
from dvc.stage.cache import RunCacheNotFoundError

from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests
from pareflow.flow.outputs import remove_output, require_no_strays, set_aside
from pareflow.flow.pipeline import PROBE, REPORTS, VERIFY, Pipeline, Stage
from pareflow.flow.receipts import RECEIPT, Receipt, is_damaged, why_stale

logger = logging.getLogger(__name__)

_LOCK = Path("dvc.lock")


def restore_built_stages(pipeline: Pipeline, wanted: Collection[str]) -> None:
    """Check out each wanted stage that DVC has seen built from the same inputs."""
    digests = Digests()
    unready: set[str] = set()
    with _locked_repository() as repo:
        tracked = {stage.addressing: stage for stage in repo.index.stages}
        for stage in pipeline.in_order():
            if any(other.name in unready for other in pipeline.upstream(stage)):
                unready.add(stage.name)
            elif why_stale(stage, pipeline, digests):
                if stage.name in wanted:
                    _restore(stage, tracked[stage.name], digests)
                if why_stale(stage, pipeline, digests):
                    unready.add(stage.name)
                elif stage.cached:
                    logger.info("restored %s from DVC's cache", stage.output)


def _restore(stage: Stage, tracked: Any, digests: Digests) -> None:
    if not stage.cached:  # built now, or the stages after it could not be looked up
        if subprocess.run(stage.command, shell=True).returncode:
            raise PareflowError(f"{stage.name} failed.")
        return
    require_no_strays([stage.output])
    remove_output(stage.output, digests)
    with suppress(RunCacheNotFoundError):
        tracked.repo.stage_cache.restore(tracked)
    if is_damaged(stage.output, digests):
        evict_damaged_copies(stage.output)


def commit_stages(fresh: Collection[Stage]) -> None:
    """`dvc commit --force`. It must get no stale stage, which DVC would then take as done."""
    require_no_strays(stage.output for stage in fresh)
    with _locked_repository() as repo:
        for name in [PROBE, *(stage.name for stage in fresh if not stage.cached)]:
            # `commit` would copy these into the cache after all, for the run cache's sake.
            (tracked := repo.stage.get_target(name)).save(run_cache=False)
            tracked.dump(update_pipeline=False)
        for name in (stage.name for stage in fresh if stage.cached):
            repo.commit(name, force=True, relink=False)
        if any(stage.output == REPORTS for stage in fresh):
            repo.commit(VERIFY, force=True)
    close_the_record(fresh)


def is_recorded(stages: Iterable[Stage]) -> bool:
    with _locked_repository() as repo:
        return not _unrecorded(stages, repo)


def close_the_record(stages: Collection[Stage]) -> None:
    """DVC only logs a file that it fails to cache, and then writes `dvc.lock` as if it had not."""
    with _repository() as repo:
        # Or once a variant is removed, a checkout would delete its folder with all that is in it.
        for stage in stages:
            repo.state.links.pop(str(stage.output), None)
        missing = _unrecorded(stages, repo)
        hidden = [str(file) for file in missing if repo.dvcignore.is_ignored_file(str(file))]
    if hidden:
        raise PareflowError(
            f".dvcignore hides {some_of(hidden)} from DVC. List there each file that a step writes."
        )
    if missing:
        raise PareflowError(
            f"DVC could not record {some_of(list(map(str, missing)))}. If the disk is full, make "
            "room. Then run the same command again."
        )


def _unrecorded(stages: Iterable[Stage], repo: Repo) -> list[Path]:
    """The files of these stages that `dvc push` would not have, or would have of another run."""
    outs = {stage.addressing: stage.outs for stage in repo.index.stages}
    missing = []
    for stage in stages:
        if stage.cached and (receipt := Receipt.find(stage.output)):
            listed = {"/".join(key): h.value for key, _, h in outs[stage.name][0].get_obj() or ()}
            if listed.get(RECEIPT) != _md5(stage.output / RECEIPT):
                listed.pop(RECEIPT, None)
            missing += [
                stage.output / name
                for name in (*receipt.outputs, RECEIPT)
                if name not in listed or not _in_cache(listed[name], repo)
            ]
    return missing


def uncached_files(files: Iterable[Path]) -> list[Path]:
    with _repository() as repo:
        return [file for file in files if not (file.is_file() and _in_cache(_md5(file), repo))]


def evict_damaged_copies(folder: Path) -> None:
    """Delete cached files that this folder's may have come from, if they fail their own hash."""
    sizes = {file.stat().st_size for file in folder.rglob("*") if file.is_file()}
    with _repository() as repo:
        cache = Path(repo.cache.local.path)
    for file in cache.glob("??/*"):
        named = file.parent.name + file.name
        if not file.suffix and file.stat().st_size in sizes and _md5(file) != named:
            file.unlink()


def _in_cache(md5: str, repo: Repo) -> bool:
    return Path(repo.cache.local.oid_to_path(md5)).exists()


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "md5").hexdigest()


@contextmanager
def _locked_repository() -> Iterator[Repo]:
    with _repository() as repo, lock_repo(repo):
        try:
            Lockfile(repo, str(_LOCK.absolute())).load()
        except DvcException:  # the receipts hold all that is needed to write it again
            set_aside(_LOCK)
        yield repo


@contextmanager
def _repository() -> Iterator[Repo]:
    logging.getLogger("dvc").setLevel(logging.WARNING)  # or it says a line for every stage
    for name in ("dvc_data", "dvc_objects"):  # and these, a traceback for every file that fails
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with Repo(str(Path.cwd())) as repo:
            yield repo
    except (NotDvcRepoError, SCMError) as error:
        raise PareflowError(
            "This folder is not a git and DVC repository. Run `git init` and commit its files, or "
            "make a workspace with `pareflow init`."
        ) from error
    except DvcException as error:
        raise PareflowError(f"DVC cannot record this run: {error}") from error
