"""Starts a step's script, so that Ctrl-C ends it with one line even while it is importing."""

import runpy
import signal
import sys
from pathlib import Path


def stage_name() -> str:
    """That of the running script, with its argument if it has one: `prune@half`."""
    return "@".join([Path(sys.argv[0]).stem, *sys.argv[1:]])


def _interrupt(*_: object) -> None:
    # A library that is half imported may turn the exit into an error of its own.
    sys.excepthook = lambda *_: None
    sys.stderr.write(f"{stage_name()}: interrupted\n")
    sys.exit(130)


if __name__ == "__main__":
    del sys.argv[0]
    signal.signal(signal.SIGINT, _interrupt)
    runpy.run_path(sys.argv[0], run_name="__main__")
