"""An up-to-date run takes at most 5 times as long as `snakemake --version`."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from pareflow import Stopwatch

TARGET = 5
SNAKEMAKE = str(Path(sys.executable).with_name("snakemake"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, nargs="?", default=Path(), help="built if need be")
    workspace = parser.parse_args().workspace

    def timed(*arguments: str) -> tuple[float, str]:
        with Stopwatch() as watch:
            output = subprocess.check_output(
                [SNAKEMAKE, *arguments], cwd=workspace, stderr=subprocess.STDOUT, text=True
            )
        return watch.elapsed, output

    timed("--cores", "4", "reports/")
    version, idle = [], []
    for _ in range(9):
        version.append(timed("--version")[0])
        seconds, output = timed("--cores", "4", "reports/")
        assert "Nothing to be done" in output, output
        idle.append(seconds)
    ratio = statistics.median(idle) / statistics.median(version)
    print(f"snakemake --version  {statistics.median(version):.2f} s")
    print(f"up-to-date run       {statistics.median(idle):.2f} s")
    print(f"ratio                {ratio:.2f} (target: at most {TARGET})")
    sys.exit(ratio > TARGET)


if __name__ == "__main__":
    main()
