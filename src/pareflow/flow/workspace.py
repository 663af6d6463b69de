"""`pareflow init`: a new workspace, ready for git and DVC."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from pareflow.errors import PareflowError, some_of

_SHIPPED = ("Snakefile", "dvc.yaml", "params.yaml", "partitions", "profiles", "workflow")
_OWNED = ("dvc.lock", "artifacts", "reports")  # a run would replace these
_IGNORED = ("/.pareflow/", "/.snakemake/", "/artifacts/", "/reports", "/dvc_plots/", "__pycache__/")


def create_workspace(folder: Path) -> None:
    """Add the pipeline to `folder`, and commit it, since `dvc exp` needs one commit."""
    if taken := [name for name in (*_SHIPPED, *_OWNED) if (folder / name).exists()]:
        raise PareflowError(f"{folder} already has {some_of(taken)}. Choose another folder.")
    if shutil.which("git") is None:
        raise PareflowError("A workspace needs git. Install it and try again.")
    for package in ("dvc", "snakemake", "torch"):
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)

    folder.mkdir(parents=True, exist_ok=True)
    dvc = (sys.executable, "-m", "dvc")
    if not (folder / ".git").exists():
        _run(folder, "git", "init", "--quiet")
    if not (folder / ".dvc").exists():
        _run(folder, *dvc, "init", "--quiet")
    _run(folder, *dvc, "config", "core.analytics", "false")

    template = _template()
    for name in _SHIPPED:
        if (template / name).is_dir():
            no_bytecode = shutil.ignore_patterns("__pycache__")
            shutil.copytree(template / name, folder / name, ignore=no_bytecode)
        else:
            shutil.copyfile(template / name, folder / name)
    _append(folder / ".gitignore", "\n".join(_IGNORED) + "\n")
    _append(folder / ".dvcignore", (template / ".dvcignore").read_text(encoding="utf-8"))

    # DVC commits each experiment, and fails where git knows no author.
    for key, stand_in in (("user.name", "pareflow"), ("user.email", "pareflow@localhost")):
        if not _run(folder, "git", "config", "--default", "", "--get", key):
            _run(folder, "git", "config", key, stand_in)
    added = (*_SHIPPED, ".gitignore", ".dvc", ".dvcignore")
    try:
        _run(folder, "git", "add", "--", *added)
        _run(folder, "git", "commit", "--message", "Add the pareflow pipeline", "--", *added)
    except PareflowError as error:
        raise PareflowError(
            f"The workspace is in {folder}, but commit it yourself before you use it. {error}"
        ) from None


def _append(file: Path, text: str) -> None:
    with file.open("a", encoding="utf-8") as stream:
        stream.write("\n" * bool(stream.tell()) + text)


def _template() -> Path:
    """A wheel carries the pipeline's files; an editable install finds them in its checkout."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").is_dir() else package.parents[1]


def _run(folder: Path, *command: str) -> str:
    # Otherwise `dvc init` reports home before its analytics can be turned off.
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise PareflowError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout.strip()
