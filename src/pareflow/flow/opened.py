"""The files that a user's model function opens by itself, found by calling it and watching.

That takes seconds, so the answer is remembered until the function's code or those files change.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

import platformdirs

from pareflow.flow.digests import Digests, combined

# These hand a path to compiled code, which opens it unseen by Python's audit hook.
_NATIVE_READERS = {"safetensors": "safe_open", "h5py.h5f": "open", "torch.jit": "load"}
_CODE = (".py", ".pyc", ".so")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
# Libraries' downloads and settings, which differ from machine to machine.
_IN_HOME = (".config", ".keras", ".netrc")
_IN_CACHE = ("fontconfig", "huggingface", "matplotlib", "torch")
_HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")


def files_opened_by(source: str, code: Mapping[str, str], digests: Digests) -> list[Path]:
    """`source` is `package.module:function`, and `code` has the hashes of what that imports."""

    def state(found: Mapping[str, list[str]]) -> str:
        listings = {f: str(sorted(Path(f).glob("[!._]*"))) for f in found["folders"]}
        contents = {file: digests(Path(file)) for file in found["files"] + found["absent"]}
        return combined({source: "", **code, **listings, **contents})

    known = digests.notes.get("opened")
    if not known or known["state"] != state(known):
        command = [sys.executable, "-B", "-P", "-m", __name__, source, *sys.path]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:  # the `model` step will say what is wrong with it
            return []
        known = json.loads(result.stdout.splitlines()[-1])
        digests.notes["opened"] = known | {"state": state(known)}
    return [Path(file) for file in known["files"]]


def _watch(source: str) -> dict[str, list[str]]:
    """The files read, and what could change that: files sought in vain, and folders listed."""
    read, written, listed, sought = (set[Any]() for _ in range(4))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            (written if arguments[2] & os.O_ACCMODE else read).add(arguments[0])
        elif event in ("os.listdir", "os.scandir") and not _is_import(sys._getframe(1)):
            listed.add(arguments[0] or ".")

    def noting(function: Callable[..., Any], paths: set[Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **options: Any) -> Any:
            paths.update((*arguments, *options.values())[:1])
            return function(*arguments, **options)

        return noted

    for name, reader in _NATIVE_READERS.items():
        with suppress(ImportError):
            library = import_module(name)
            setattr(library, reader, noting(getattr(library, reader), read))
    os.stat = noting(os.stat, sought)  # as `exists` calls it
    sys.addaudithook(audit)
    module, _, function = source.partition(":")
    with redirect_stdout(sys.stderr):
        getattr(import_module(module), function)()
    files = {f for f in _users_own(read) - _users_own(written) if not f.endswith(_CODE)}
    return {
        "files": sorted(filter(os.path.isfile, files)),
        "absent": sorted(f for f in files | _users_own(sought) if not os.access(f, os.F_OK)),
        "folders": sorted(_users_own(listed)),
    }


def _is_import(frame: FrameType) -> bool:
    return "importlib" in frame.f_code.co_filename


def _users_own(paths: Iterable[Any]) -> set[str]:
    """Not a library's, nor a hub's download. One in the workspace is named relative to it."""
    here, own = Path.cwd(), set()
    others: list[Any] = [sys.prefix, sys.base_prefix, *_SYSTEM]
    others += filter(None, map(os.getenv, _HUB_VARIABLES))
    others += (Path.home() / name for name in _IN_HOME)
    others += (platformdirs.user_cache_path(name) for name in _IN_CACHE)
    for path in list(paths):
        with suppress(TypeError):  # a file descriptor, or an open file
            file = Path(os.fsdecode(path)).absolute()
            homes = [o for o in others if file.is_relative_to(o) and not here.is_relative_to(o)]
            if not homes and "site-packages" not in file.parts:
                own.add(str(file.relative_to(here) if file.is_relative_to(here) else file))
    return own


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    sys.stdout.write(f"\n{json.dumps(_watch(sys.argv[1]))}\n")
