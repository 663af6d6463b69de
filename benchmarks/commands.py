"""Running `pareflow` as a user types it."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from pareflow import Stopwatch

# A child inherits its parent's peak memory, so a small process stands in between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], "w"))
"""


def run_pareflow(*arguments: object) -> tuple[float, float]:
    """Returns minutes and peak gigabytes."""
    command = [sys.executable, "-m", "pareflow", *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as peak, Stopwatch() as watch:
        subprocess.run([sys.executable, "-c", _MEASURE, peak.name, *command], check=True)
        return watch.elapsed / 60, int(peak.read()) * 1024 / 1e9


def run_cases(
    description: str | None,
    names: Collection[str],
    measure: Callable[[str, argparse.Namespace, Path], bool],
) -> None:
    """Each in a folder of its own. Exits non-zero unless all meet their targets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument(
        "--clothes",
        nargs=2,
        type=Path,
        metavar=("PHOTOGRAPHS", "MODEL"),
        help="clothing-dataset-small, and a folder with weights.pt and classes.txt",
    )
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the models in")
    given, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only or [name for name in names if given.clothes or name != "clothes"]:
            (folder := (given.keep or Path(scratch)) / name).mkdir(parents=True)
            met.append(measure(name, given, folder))
    sys.exit(not all(met))
