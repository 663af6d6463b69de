"""Beside competing processes, a speed-up stays within 10% of the quiet one, or is marked."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from commands import run_pareflow

from pareflow.machine import usable_cores
from pareflow.measure.files import time_onnx_files
from pareflow.measure.timings import Speedup
from pareflow.models.card import ONNX

SOURCE, TOLERANCE, MOST_MARKED_BY_LIGHT_WORK = "timm:resnet18.tv_in1k", 0.1, 0.1
_BUSY = """
import sys, time
work, rest = map(float, sys.argv[1:])
while True:
    until = time.monotonic() + work
    while time.monotonic() < until:
        sum(range(1000))
    time.sleep(rest)
"""
# Each has the number of processes, and the seconds for which they work and rest in turn.
LOADS = {
    "light": (1, 0.002, 0.05),
    "bursts": (usable_cores(), 0.03, 0.05),
    "one core": (1, 1, 0),
    "every core": (usable_cores(), 1, 0),
}


@contextmanager
def competing(count: int, *rhythm: float) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            command = [sys.executable, "-c", _BUSY, *map(str, rhythm)]
            running.callback(running.enter_context(subprocess.Popen(command)).kill)
        yield


def speedups(files: list[Path], threads: int) -> list[Speedup]:
    first, *others = time_onnx_files(
        files, runtimes=["onnxruntime", "openvino"], threads=threads, device="cpu", seconds=0.7
    ).timings
    return [each.speedup_over(first) for each in others]


def main() -> None:
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        whole, half = Path(scratch, "whole"), Path(scratch, "half")
        run_pareflow("export", SOURCE, "-o", whole)
        run_pareflow("prune", SOURCE, "--ratio", 0.5, "--repair", "none", "-o", half)
        files = [whole / ONNX, half / ONNX]
        for threads in sorted({1, usable_cores()}):
            for name, load in LOADS.items():
                quiet = speedups(files, threads)  # afresh, as a virtual machine drifts
                with competing(*load):
                    busy = speedups(files, threads)
                pairs = zip(busy, quiet, strict=True)
                errors = [abs(now.value / usual.value - 1) for now, usual in pairs if now.stable]
                marked = len(busy) - len(errors)
                worst = f"the worst of the others is {max(errors):.1%} off" if errors else ""
                print(f"{threads} thread(s), {name:10}  {marked} of {len(busy)} marked  {worst}")
                met &= max(errors, default=0) <= TOLERANCE
                met &= name != "light" or marked <= MOST_MARKED_BY_LIGHT_WORK * len(busy)
    sys.exit(not met)


if __name__ == "__main__":
    main()
