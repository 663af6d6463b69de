"""Versions of a model that were asked for and do not exist, with the reason."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pareflow.formats import Format

logger = logging.getLogger(__name__)

_FILE = "absent.json"
_FORMAT = Format("absences", 1)


@dataclass(frozen=True)
class Absence:
    variant: str
    runtime: str
    precision: str
    status: Literal["skipped", "failed"]
    reason: str


def skipped(
    reasons: Mapping[str, str], runtimes: Iterable[str], precisions: Iterable[str]
) -> list[Absence]:
    """`reasons` is by variant."""
    return [
        Absence(variant, runtime, precision, "skipped", reason)
        for variant, reason in reasons.items()
        for runtime in runtimes
        for precision in precisions
    ]


def note_absence(absence: Absence, folder: Path) -> None:
    """For a step that makes several versions, and goes on without one."""
    logger.warning("%s %s: %s", absence.precision, absence.status, absence.reason)
    noted = [*absences_in(folder), absence]
    _FORMAT.write(folder / _FILE, {"absences": list(map(asdict, noted))})


def absences_in(folder: Path) -> list[Absence]:
    noted = _FORMAT.read(folder / _FILE)["absences"] if (folder / _FILE).exists() else []
    return [Absence(**each) for each in noted]
