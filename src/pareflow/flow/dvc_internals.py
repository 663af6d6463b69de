"""Every use of DVC's private API. `pyproject.toml` allows only the versions that are tested."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.fs import localfs
from dvc.parsing import DataResolver

from pareflow.errors import PareflowError


def resolve_stages(definition: Any, origin: object) -> dict[str, Any]:
    """Those of a `dvc.yaml`, by DVC's own templating."""
    # The resolver needs no more of a repository than this, and opening one is slow.
    repository: Any = SimpleNamespace(fs=localfs, config={})
    try:
        return dict(DataResolver(repository, "", definition).resolve()["stages"])
    except DvcException as error:
        raise PareflowError(f"{origin} is not valid: {error}") from None


class Repository:
    """That of the current folder. Stages are known by name."""

    def __init__(self, repo: Any) -> None:
        self._repo, self.cache = repo, Path(repo.cache.local.path)

    @classmethod
    @contextmanager
    def open(cls, *, locked: bool = False) -> Iterator[Self]:
        from dvc.repo import Repo, lock_repo  # slow to import, and a step seldom needs it
        from dvc.scm import SCMError

        logging.getLogger("dvc").setLevel(logging.WARNING)  # or it says a line for every stage
        for name in ("dvc_data", "dvc_objects"):  # and these, a traceback for each file that fails
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            with Repo(str(Path.cwd())) as repo, lock_repo(repo) if locked else nullcontext():
                yield cls(repo)
        except (NotDvcRepoError, SCMError) as error:
            raise PareflowError(
                "This folder is not a git and DVC repository. Run `git init` and commit its files, "
                "or make a workspace with `pareflow init`."
            ) from error
        except DvcException as error:
            raise PareflowError(f"DVC cannot record this run: {error}") from error

    def can_read(self, lock_file: Path) -> bool:
        from dvc.dvcfile import Lockfile

        with suppress(DvcException):
            Lockfile(self._repo, str(lock_file.absolute())).load()
            return True
        return False

    def restore(self, stage: str) -> None:
        """From the run cache, if that has seen the same inputs."""
        from dvc.stage.cache import RunCacheNotFoundError

        with suppress(RunCacheNotFoundError):
            self._repo.stage_cache.restore(self._stages[stage])

    def commit(self, stage: str, *, cached: bool = True) -> None:
        if cached:
            self._repo.commit(stage, force=True, relink=False)
        else:  # `commit` would copy its files into the cache after all, for the run cache's sake
            (tracked := self._repo.stage.get_target(stage)).save(run_cache=False)
            tracked.dump(update_pipeline=False)

    def recorded(self, stage: str) -> dict[str, str]:
        """The MD5 that `dvc.lock` leads to, for each file of the stage's folder."""
        listed = self._stages[stage].outs[0].get_obj() or ()
        return {"/".join(key): digest.value for key, _, digest in listed}

    def has(self, md5: str) -> bool:
        return Path(self._repo.cache.local.oid_to_path(md5)).exists()

    def hides(self, file: Path) -> bool:
        return bool(self._repo.dvcignore.is_ignored_file(str(file)))

    def disown(self, folder: Path) -> None:
        """Or once no stage names it, a checkout would delete it with all that is in it."""
        self._repo.state.links.pop(str(folder), None)

    @cached_property
    def _stages(self) -> dict[str, Any]:
        return {stage.addressing: stage for stage in self._repo.index.stages}
