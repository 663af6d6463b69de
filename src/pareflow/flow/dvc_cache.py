"""Direct use of DVC's cache, so that neither tool redoes the other's work."""

import hashlib
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo, lock_repo
from dvc.scm import SCMError
from dvc.stage.cache import RunCacheNotFoundError

from pareflow.errors import PareflowError
from pareflow.flow.digests import Digests
from pareflow.flow.graph import PROBE, REPORTS, VERIFY, Graph
from pareflow.flow.receipts import is_damaged, stale_stages, why_stale

logger = logging.getLogger(__name__)


def restore_built_stages(graph: Graph, wanted: Collection[str]) -> None:
    """Check out each wanted stage that DVC has seen built from the same inputs."""
    digests = Digests()
    unready: set[str] = set()
    with _repository() as repo:
        tracked = {stage.addressing: stage for stage in repo.index.stages}
        for stage in graph.in_order():
            if any(other.name in unready for other in graph.upstream(stage)):
                unready.add(stage.name)
            elif why_stale(stage, graph, digests):
                if stage.name in wanted:
                    with suppress(RunCacheNotFoundError):
                        tracked[stage.name].remove_outs(force=True)
                        repo.stage_cache.restore(tracked[stage.name])
                if is_damaged(stage.output, digests):
                    evict_damaged_copies(stage.output)
                if why_stale(stage, graph, digests):
                    unready.add(stage.name)
                else:
                    logger.info("restored %s from DVC's cache", stage.output)


def commit_fresh_stages(graph: Graph) -> list[Path]:
    """`dvc commit --force`, but never of a stale stage, which DVC would then take as done.

    Returns their outputs.
    """
    stale = stale_stages(graph, Digests())
    fresh = {name: stage.output for name, stage in graph.stages.items() if name not in stale}
    with _repository() as repo:
        for name in [PROBE, *fresh]:
            repo.commit(name, force=True, relink=False)
        if REPORTS in fresh.values():
            repo.commit(VERIFY, force=True)
    return list(fresh.values())


def evict_damaged_copies(folder: Path) -> None:
    """Delete cached files that this folder's may have come from, if they fail their own hash."""
    sizes = {file.stat().st_size for file in folder.rglob("*") if file.is_file()}
    with Repo(str(Path.cwd())) as repo:
        cache = Path(repo.cache.local.path)
    for file in cache.glob("??/*"):
        if not file.suffix and file.stat().st_size in sizes:
            with file.open("rb") as stream:
                if hashlib.file_digest(stream, "md5").hexdigest() != file.parent.name + file.name:
                    file.unlink()


@contextmanager
def _repository() -> Iterator[Repo]:
    logging.getLogger("dvc").setLevel(logging.WARNING)  # or it says a line for every stage
    try:
        with Repo(str(Path.cwd())) as repo, lock_repo(repo):
            yield repo
    except (NotDvcRepoError, SCMError) as error:
        raise PareflowError(
            "This folder is not a git and DVC repository. Run `git init` and commit its files, or "
            "make a workspace with `pareflow init`."
        ) from error
    except DvcException as error:
        raise PareflowError(f"DVC cannot record this run: {error}") from error
