"""The results of other runs: from a folder, or from one of DVC's experiments or git's commits."""

from pathlib import Path

from pareflow.errors import PareflowError, explaining

_RESULTS = Path("reports/results.csv")


def results_of(name: str) -> bytes:
    """`name` is the file, its folder, a workspace, `workspace` for this one, or a revision."""
    path = Path() if name == "workspace" else Path(name)
    for file in (path, path / _RESULTS, path / _RESULTS.name):
        if file.is_file():
            return file.read_bytes()
    if path.exists():
        raise PareflowError(f"{name} has no {_RESULTS}. Run the pipeline there first.")

    import dvc.api
    from dvc.exceptions import DvcException

    failure = f"'{name}' is not a folder, nor an experiment or commit with results in DVC's cache"
    with explaining(failure, "`dvc exp list` names the experiments.", kind=(DvcException, OSError)):
        return bytes(dvc.api.read(_RESULTS.as_posix(), rev=name, mode="rb"))


def current_experiments() -> list[str]:
    """Those based on this commit that have results, oldest first, after `workspace`."""
    import dvc.api
    from dvc.exceptions import DvcException

    with explaining("Name the runs to compare", kind=DvcException):
        shown = dvc.api.exp_show()
    names = [row["Experiment"] for row in shown if row["Experiment"] and row.get("host")]
    return [*["workspace"] * _RESULTS.exists(), *reversed(names)]
