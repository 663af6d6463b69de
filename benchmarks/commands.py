"""Running `pareflow` as a user types it."""

import subprocess
import sys
import tempfile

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
