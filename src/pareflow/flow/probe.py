"""The first stage of every run: turn what DVC cannot see into files that stages depend on.

`artifacts/probe/host.json` describes this machine, and `platform.json` only its kind.
`artifacts/probe/<step>.json` holds hashes of the code that the step would import, library versions,
the backends that it uses, and hashes of the user's files that its parameters name or the model's
function opens. Where its parameters make it choose by measured time, it holds the host as well.
"""

import json
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests, combined, read_memo, write_whole
from pareflow.flow.imports import imports_of, meaning_of
from pareflow.flow.opened import files_opened_by
from pareflow.flow.outputs import mark_unbuilt, require_inputs_elsewhere, require_no_strays
from pareflow.flow.pipeline import ARTIFACTS, PROBE, SCRIPTS, Pipeline, Stage
from pareflow.images.folders import find_photographs
from pareflow.measure.host import Host, describe_host
from pareflow.models.files import names_code
from pareflow.params import Params
from pareflow.params.usage import backends_of, models_of
from pareflow.sections import Section, real_workspace

FINDINGS = ARTIFACTS / PROBE
_BACKEND = re.compile(r"pareflow\.backends\.\w+\.(backend|int8)")
_CONFIG = re.compile(r"pareflow\..+\.config")
_CHOOSES_BY_TIME = "pareflow.prune.speedup"  # which a portable stage never does
_BUILDS_THE_MODEL = "pareflow.models.sources"
# The modules that import a backend by its name, and the part of it that each takes.
_FINDERS = {"pareflow.backends.registry": "backend", "pareflow.quantize.scheme": "int8"}


def make_user_modules_importable() -> None:
    """Let `model.source` name a module in the workspace, tracked by git or not."""
    workspace = real_workspace().resolve()
    sys.path.insert(0, str(Path.cwd()))
    sys.path += [str(workspace), str(workspace / "src")]


def probe(pipeline: Pipeline, digests: Digests, host: Host) -> dict[Path, str]:
    """The text of each file to write. `host` is where the steps that are bound to one will run.

    It refuses a run that would destroy a file of the user's.
    """
    make_user_modules_importable()
    stages = pipeline.stages.values()
    sections = [section for stage in stages for section in stage.sections]
    named = [path for section in sections for path in section.user_files().values()]
    require_inputs_elsewhere([*named, *_opened_by_the_model(pipeline, digests)], pipeline)
    require_no_strays(stage.output for stage in stages)

    findings = {}
    for stage in stages:
        if _own_finding(stage) not in stage.deps:
            raise PareflowError(
                f"Add {FINDINGS / stage.step}.json to the deps of stage {stage.step}, or it "
                "would not notice changes to its code."
            )
        for file in _probed_deps(stage):
            if file not in findings:
                findings[file] = _finding(file, stage, pipeline, digests, lambda: host)
    return findings


def write_findings(findings: Mapping[Path, str], pipeline: Pipeline) -> None:
    for file, text in findings.items():
        write_whole(file, text)
    mark_unbuilt(pipeline)


def require_current_findings(stage: Stage, pipeline: Pipeline, digests: Digests) -> None:
    """Refuse to file a result under another host's name, or other code's."""
    outdated = [
        str(file)
        for file in _probed_deps(stage)
        if not file.exists()
        or file.read_text("utf-8") != _finding(file, stage, pipeline, digests, describe_host)
    ]
    if outdated:
        raise PareflowError(
            f"{some_of(outdated)} is out of date: the host, the code or your files have changed "
            "since the probe ran. Run the whole pipeline again."
        )


def require_watched_imports(stage: Stage) -> None:
    """Refuse code in the workspace that was imported in a way that the probe cannot follow."""
    watched = read_memo(_own_finding(stage))["code"]
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        ours = name.partition(".")[0] in ("pareflow", "__main__", "__mp_main__")
        local = file.is_relative_to(Path.cwd()) or (not file.is_absolute() and file.is_file())
        installed = "site-packages" in file.parts or file.is_relative_to(sys.base_prefix)
        if _BACKEND.fullmatch(name) and name not in watched:
            raise PareflowError(f"{stage.name} uses {name}, which its parameters do not name.")
        if local and not (ours or installed or name in watched):
            raise PareflowError(
                f"Edits to {file} would go unnoticed. Import it with a plain `import` statement, "
                "and put its folder on PYTHONPATH instead of changing sys.path."
            )


def _own_finding(stage: Stage) -> Path:
    """Variants share their step's file, unless the stage asks for one of its own."""
    own = FINDINGS / f"{stage.name}.json"
    return own if own in stage.deps else FINDINGS / f"{stage.step}.json"


def _probed_deps(stage: Stage) -> list[Path]:
    return [dep for dep in stage.deps if dep.parent == FINDINGS]


def _finding(
    file: Path, stage: Stage, pipeline: Pipeline, digests: Digests, host: Callable[[], Host]
) -> str:
    """`host` is called only if it matters, since trying a GPU's libraries takes a while."""
    if file.stem == "host":
        return _dumps(asdict(host()))
    if file.stem == "platform":
        return _dumps({"system": host().system, "avx": "avx" in host().flags})

    script = SCRIPTS / f"{stage.step}.py"
    if not script.is_file():
        raise PareflowError(f"Stage {stage.name} needs the script {script}.")
    if stage.is_off:
        return _dumps({"code": {script.name: digests(script)}, "params": stage.probed})
    params, opened = pipeline.params, []
    followed = partial(imports_of, script, unused=() if stage.host_bound else [_CHOOSES_BY_TIME])
    imports = followed(modules := _configs_of(stage, params))
    backends = []
    if parts := [part for finder, part in _FINDERS.items() if finder in imports.files]:
        backends = backends_of(stage.step, stage.variant, params)
        modules += [f"pareflow.backends.{name}.{part}" for name in backends for part in parts]
        imports = followed(modules)
    if _BUILDS_THE_MODEL in imports.files:
        imports = followed(modules + params.model.user_modules())
        opened = _opened_by_the_model(pipeline, digests)
    named = {key: path for each in stage.sections for key, path in each.user_files().items()}
    return _dumps(
        {
            "code": {
                name: meaning_of(path) if _CONFIG.fullmatch(name) else digests(path)
                for name, path in sorted(imports.files.items())
            },
            "params": stage.probed,
            "backends": backends,
            "models": models_of(stage.step, stage.variant, params),  # a skipped step lists them
            "libraries": dict(sorted(imports.libraries.items())),
            "files": {key: _content(path, digests) for key, path in named.items()},
            "opened": [digests(path) for path in opened],
            "host": asdict(host()) if any(s.is_timed() for s in stage.sections) else None,
        }
    )


def _configs_of(stage: Stage, params: Params) -> list[str]:
    """The modules with the defaults of its parameters."""
    sections = {type(getattr(params, key.partition(".")[0])) for key in stage.params}
    return [
        kind.__module__ for each in sections for kind in each.mro() if issubclass(kind, Section)
    ]


def _dumps(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=1) + "\n"


def _opened_by_the_model(pipeline: Pipeline, digests: Digests) -> list[Path]:
    model = pipeline.params.model
    if not names_code(model.source):
        return []
    code = imports_of(None, model.user_modules()).files
    return files_opened_by(model.source, {name: digests(f) for name, f in code.items()}, digests)


def _content(path: Path, digests: Digests) -> str:
    if path.is_file():
        return digests(path)
    return combined({name: digests(path / name) for name in find_photographs(path)})
