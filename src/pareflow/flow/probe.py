"""The first stage of every run: turn what DVC cannot see into files that stages depend on.

`artifacts/probe/host.json` describes this machine. `artifacts/probe/<step>.json` holds hashes of
the code that the step would import, library versions, and hashes of the user's files that its
parameters name.
"""

import logging
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pareflow.console import console
from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests, combined, write_whole
from pareflow.flow.graph import ARTIFACTS, PROBE, SCRIPTS, Graph, Stage
from pareflow.flow.imports import imports_of
from pareflow.flow.receipts import RECEIPT, Receipt
from pareflow.formats import Format
from pareflow.images.folders import find_photographs
from pareflow.measure.host import describe_host
from pareflow.params import Section

logger = logging.getLogger(__name__)

FINDINGS = ARTIFACTS / PROBE
_FORMAT = Format("probe", 1)


def run_probe() -> None:
    """The probe as DVC runs it."""
    with console(PROBE):
        graph, digests = Graph.load(), Digests()
        probe(graph, digests)
        clear_away(graph, digests)
        digests.save()


def make_user_modules_importable() -> None:
    """Let `model.source` name a module in the workspace, tracked by git or not."""
    workspace = Path(os.environ.get("DVC_ROOT", "."))
    sys.path.insert(0, str(Path.cwd()))
    sys.path += [str(workspace.resolve()), str(workspace.resolve() / "src")]


def probe(graph: Graph, digests: Digests) -> None:
    make_user_modules_importable()
    findings: dict[Path, str] = {}
    for stage in graph.stages.values():
        if FINDINGS / f"{stage.step}.json" not in stage.deps:
            raise PareflowError(
                f"Add {FINDINGS / stage.step}.json to the deps of stage {stage.step}, or it "
                "would not notice changes to its code."
            )
        for file in _probed_deps(stage):
            if file not in findings:
                findings[file] = _finding(file, stage, graph, digests)
    for file, text in findings.items():
        write_whole(file, text)


def require_current_findings(stage: Stage, graph: Graph, digests: Digests) -> None:
    """Refuse to file a result under another host's name, or other code's."""
    outdated = [
        str(file)
        for file in _probed_deps(stage)
        if not file.exists() or file.read_text("utf-8") != _finding(file, stage, graph, digests)
    ]
    if outdated:
        raise PareflowError(
            f"{some_of(outdated)} is out of date: the host, the code or your files have changed "
            "since the probe ran. Run the whole pipeline again."
        )


def clear_away(graph: Graph, digests: Digests) -> None:
    """Remove the folders of variants that are gone, and void the receipts of damaged folders.

    DVC would hash the first into later stages' deps. It trusts size and mtime, so it could miss
    the second.
    """
    outputs = {stage.output for stage in graph.stages.values()}
    for folder in [path.parent for path in ARTIFACTS.glob(f"*/*/{RECEIPT}")]:
        if folder not in outputs and Receipt.read(folder):
            logger.info("removing %s, which is no longer in the graph", folder)
            shutil.rmtree(folder)
    for folder in outputs:
        if (receipt := Receipt.read(folder)) and receipt.damaged_files(folder, digests):
            logger.warning("%s is damaged and will be replaced", folder)
            (folder / RECEIPT).unlink()


def _probed_deps(stage: Stage) -> list[Path]:
    return [dep for dep in stage.deps if dep.parent == FINDINGS]


def _finding(file: Path, stage: Stage, graph: Graph, digests: Digests) -> str:
    if file.stem == "host":
        return _FORMAT.dumps(asdict(describe_host()))
    return _FORMAT.dumps(_step_fingerprint(file.stem, stage, graph, digests))


def _step_fingerprint(step: str, stage: Stage, graph: Graph, digests: Digests) -> dict[str, Any]:
    script = SCRIPTS / f"{step}.py"
    if not script.is_file():
        raise PareflowError(f"Stage {stage.name} needs the script {script}.")
    declared = [getattr(graph.settings.params, key, None) for key in stage.params]
    sections = [section for section in declared if isinstance(section, Section)]
    imports = imports_of(script, [name for s in sections for name in s.user_modules()])
    return {
        "code": {name: digests(file) for name, file in sorted(imports.files.items())},
        "libraries": dict(sorted(imports.libraries.items())),
        "files": {
            key: _content(path, digests) for s in sections for key, path in s.user_files().items()
        },
    }


def _content(path: Path, digests: Digests) -> str:
    if path.is_file():
        return digests(path)
    return combined({name: digests(path / name) for name in find_photographs(path)})
