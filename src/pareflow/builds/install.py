"""`pareflow install-gpu`: install the builds that suit this machine, and record the choice."""

import logging
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pareflow.builds.checks import check
from pareflow.builds.choice import FAMILIES, PARTS, Build, choose_builds
from pareflow.builds.machine import Machine, this_machine
from pareflow.builds.swap import installed, restore, swap_in
from pareflow.errors import PareflowError

logger = logging.getLogger(__name__)

RECORD = Path(sys.prefix, "gpu-builds.json")  # the Makefile knows it too


@dataclass
class Record:
    machine: Machine
    chosen: dict[str, list[Build]] = field(default_factory=dict)  # by part


_JSON = TypeAdapter(Record)


def install_builds(*, once: bool = False) -> list[str]:
    """Replaces each part that does not work on the GPU. Returns those that still do not.

    `once` goes by the record, if there is one: a part is touched only if pareflow's choice for it
    has moved since, as with a new pin, and nobody has installed another build by hand.
    """
    restore()
    record = (_recorded() if once else None) or Record(this_machine())
    failed = []
    for part in PARTS:
        builds = choose_builds(record.machine, _torch_cuda())[part]  # torch may just have changed
        before = record.chosen.get(part)
        if builds == before or (part == "torch" and not installed("torch")):
            continue
        ours = not before or any(map(_is_installed, before))
        if ours and not _install_first(part, builds, keep=before or builds):
            failed.append(part)
        record.chosen[part] = builds
        RECORD.write_bytes(_JSON.dump_json(record, indent=2))
    return failed


def _install_first(part: str, builds: list[Build], *, keep: list[Build]) -> bool:
    """For a build in `keep`, any that is here and works will do."""
    if not builds:
        logger.warning("%s: no build suits this machine, so it stays as it is", part)
        return True
    for build in builds:
        with suppress(PareflowError):
            if build in keep:
                _require_it_works(build)
                return True
        logger.info("%s: installing %s", part, " ".join(build.requirements))
        try:
            swap_in(build, FAMILIES[build.module], accept=partial(_require_it_works, build))
        except (PareflowError, OSError) as error:
            logger.warning("%s: that failed, and what was here stays: %s", part, error)
        else:
            return True
    return False


def _require_it_works(build: Build) -> None:
    logger.info("%s %s", build.module, check(build.module, gpu=True))


def _recorded() -> Record | None:
    try:
        return _JSON.validate_json(RECORD.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _is_installed(build: Build) -> bool:
    """At exactly its pin. A range is never followed, so it cannot undo a user's choice."""
    name, _, pin = re.sub(r"\[.*]", "", build.requirements[0]).partition("==")
    return any(each.version == pin for each in installed(re.escape(name)).values())


def _torch_cuda() -> int | None:
    """Going by the cuDNN that torch asks for, as importing it takes seconds."""
    try:
        needs = " ".join(metadata.requires("torch") or ())
    except metadata.PackageNotFoundError:
        return None
    cudnn = re.search(r"nvidia-cudnn-cu(\d+)", needs)
    return int(cudnn[1]) if cudnn and installed(cudnn[0]) else None
