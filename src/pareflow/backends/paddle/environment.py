"""The pinned environment that Paddle runs in, built on first use and once per machine."""

import hashlib
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from pareflow.errors import PareflowError, UnavailableError
from pareflow.locks import lock
from pareflow.measure.host import describe_host

logger = logging.getLogger(__name__)

PINS = Path(__file__).with_name("requirements.txt")
_TURN_OFF = "To do without, set `paddle.variants: []` in params.yaml."


def require_platform() -> None:
    host = describe_host()
    if host.system != "Linux x86_64" or "avx" not in host.flags:
        raise UnavailableError(
            f"PaddlePaddle 2.6 has no build with int8 kernels for this host ({host.system}, "
            f"{host.cpu}). It needs Linux on x86-64 with AVX."
        )


def environment_folder(pins: Path = PINS) -> Path:
    """Other pins, or another Python, get another folder."""
    key = hashlib.sha256(pins.read_bytes() + f"{sys.base_prefix} {sys.version}".encode())
    return platformdirs.user_cache_path("pareflow") / f"paddle-{key.hexdigest()[:12]}"


def paddle_python(pins: Path = PINS) -> Path:
    require_platform()
    folder = environment_folder(pins)
    python, finished = folder / "bin/python", folder / "finished"
    if not finished.exists():
        with lock(folder.with_suffix(".lock"), holder="Paddle's installation") as held:
            if not finished.exists():
                logger.info(
                    "installing PaddlePaddle and PaddleSlim into %s, once for this machine: about "
                    "240 MB from pip's index, and 0.9 GB on disk. %s",
                    folder,
                    _TURN_OFF,
                )
                shutil.rmtree(folder, ignore_errors=True)  # left by an interrupted one
                _run([sys.executable, "-I", "-m", "venv", folder], held)
                exactly = "--no-deps", "--only-binary=:all:", "--disable-pip-version-check"
                _run(
                    [python, "-I", "-m", "pip", "install", *exactly, "--no-compile", "-r", pins],
                    held,
                )
                finished.touch()
    return python


def _run(command: list[str | Path], held: int) -> None:
    # It inherits the lock, so that if it outlives us, no other installation starts beside it.
    result = subprocess.run(command, capture_output=True, text=True, pass_fds=[held])
    if result.returncode:
        said = (result.stderr.strip() or result.stdout.strip()).splitlines() or ["no reason given"]
        errors = [line for line in said if line.startswith("ERROR")] or said[-1:]
        raise PareflowError(
            f"Paddle could not be installed: {errors[-1].rstrip('.')}. Run it again. {_TURN_OFF}"
        )
