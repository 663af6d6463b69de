"""Our end of the worker."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pareflow.backends.paddle import worker
from pareflow.backends.paddle.environment import paddle_python
from pareflow.backends.runner import Closing
from pareflow.errors import PareflowError


class PaddleProcess(Closing):
    """`folder` is for the files that go back and forth, and goes when the process does."""

    def __init__(self, threads: int, *, quantizes: bool = False) -> None:
        self.threads, flags = threads, ["--quantizes"] if quantizes else []
        command = [str(paddle_python()), "-I", "-u", worker.__file__, *flags]
        # By default its threads would spin for 200 ms, on the cores that the next runtime needs.
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "KMP_BLOCKTIME": "1"}
        with ExitStack() as held:
            self.folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="pareflow-")))
            self._log = self.folder / "log"
            self._process = held.enter_context(
                subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=held.enter_context(self._log.open("wb")),
                    bufsize=0,
                )
            )
            held.callback(self._process.kill)  # it has nothing to save, and may be hard at work
            self._held, self.pid = held.pop_all(), self._process.pid

    def call(self, doing: str, method: str, *arguments: object) -> Any:
        """`doing` completes `Paddle could not ...`."""
        assert self._process.stdin
        assert self._process.stdout
        request = json.dumps([method, arguments], default=lambda path: str(path.absolute()))
        with suppress(BrokenPipeError):
            self._process.stdin.write(request.encode() + b"\n")
        if not (line := self._process.stdout.readline()):
            status, said = self._process.wait(), self._said().strip().splitlines()[-1:]
            raise PareflowError(
                f"Paddle could not {doing}: its process ended with status {status}. {''.join(said)}"
            )
        if "error" in (reply := json.loads(line)):
            raise PareflowError(f"Paddle could not {doing}: {self._reason(reply['error'])}.")
        return reply["result"]

    def close(self) -> None:
        self._held.close()

    def _said(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def _reason(self, error: str) -> str:
        # X2Paddle prints the operators that it lacks, and raises something vaguer.
        if missing := re.findall(r"^={10} (\w+) ={12}$", self._said(), re.MULTILINE):
            return f"X2Paddle has no {', '.join(sorted(set(missing)))}"
        # The cause follows the Python and C++ stacks, in Paddle's own errors.
        causes = re.findall(r"^\s*(?:\w+Error: |\([A-Z]\w+\) )(.+)", error, re.MULTILINE)
        return str((causes or error.strip().splitlines())[-1 if causes else 0]).strip(" .")
