"""The stages of `dvc.yaml`, resolved by DVC's own templating."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from graphlib import TopologicalSorter
from operator import getitem
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from pareflow.errors import PareflowError
from pareflow.flow.dvc_internals import resolve_stages
from pareflow.flow.settings import PARAMS_FILE, Settings, child, in_workspace, read_settings
from pareflow.params import Params
from pareflow.sections import Section
from pareflow.yaml_files import read_yaml

PIPELINE_FILE = Path("dvc.yaml")
SCRIPTS = Path("workflow/scripts")
ARTIFACTS = Path("artifacts")
REPORTS = Path("reports")
STATE = Path(".pareflow")  # untracked, and safe to delete between runs
PROBE, VERIFY = "probe", "verify"  # the first and last stages under DVC; they build nothing


@dataclass(frozen=True)
class Stage:
    name: str  # `prune@half`
    command: str
    params: dict[str, Any]  # the declared keys, with their values as written
    sections: Sequence[Section]  # the validated values of those keys that are whole sections
    probed: dict[str, Any]  # the values of those under `meta`, which DVC sees in the probe's file
    is_off: bool
    deps: tuple[Path, ...]
    output: Path
    cached: bool  # by DVC, which pushes only what it caches
    exclusive: bool  # nothing else runs on the host meanwhile
    all_cores: bool
    gpu: bool  # it gains from one
    host_bound: bool

    @property
    def step(self) -> str:
        return self.name.partition("@")[0]

    @property
    def variant(self) -> str:
        return self.name.partition("@")[2]

    def feeds(self, dep: Path) -> bool:
        """Whether `dep` is this stage's output, a part of it, or a folder that holds it."""
        return dep.is_relative_to(self.output) or self.output.is_relative_to(dep)


@dataclass(frozen=True)
class Pipeline:
    """The workspace in the current folder: its parameters, and the stages that build something."""

    params: Params
    stages: dict[str, Stage]

    @classmethod
    def load(cls) -> Self:
        settings = read_settings()
        resolved = resolve_stages(read_yaml(in_workspace(PIPELINE_FILE)), PIPELINE_FILE)
        builders = (name for name in resolved if name not in (PROBE, VERIFY))
        return cls(settings.params, {n: _stage(n, resolved[n], settings) for n in builders})

    def upstream(self, stage: Stage) -> list[Stage]:
        return [other for other in self.stages.values() if any(map(other.feeds, stage.deps))]

    @cached_property
    def unbuilt(self) -> set[Path]:
        """The deps that would be a step's folders, had it any variant, or that one."""
        stages = self.stages.values()
        deps = {dep for stage in stages for dep in stage.deps if ARTIFACTS in dep.parents}
        return {d for d in deps if d.parent.name != PROBE and not any(s.feeds(d) for s in stages)}

    def in_order(self) -> list[Stage]:
        """Each stage after those that it depends on."""
        edges = {name: [s.name for s in self.upstream(s)] for name, s in self.stages.items()}
        return [self.stages[name] for name in TopologicalSorter(edges).static_order()]


def _stage(name: str, body: dict[str, Any], settings: Settings) -> Stage:
    outs = body.get("outs", [])
    if len(outs) != 1:
        raise PareflowError(f"{PIPELINE_FILE}: stage {name} must have one folder in `outs`.")
    ((output, flags),) = ({outs[0]: {}} if isinstance(outs[0], str) else outs[0]).items()
    params = {}
    for key in body.get("params", []):
        try:
            params[key] = reduce(getitem, key.split("."), settings.written)
        except KeyError:
            raise PareflowError(
                f"{PARAMS_FILE} has no `{key}`, which DVC needs because stage {name} declares it. "
                "Put it back; a section may be just `{}`."
            ) from None
    meta = body.get("meta", {})
    values = {
        k: reduce(child, k.split("."), settings.params) for k in (*params, *meta.get("params", []))
    }
    # A step that is off depends on no other parameter, and so redoes nothing after it.
    switch = values.get(key := meta.get("switch"))
    if is_off := isinstance(switch, Section) and switch.is_off():
        values = {key: switch}
    probed = {key: to_jsonable_python(values[key]) for key in values if key not in params}
    sections = [each for each in values.values() if isinstance(each, Section)]
    deps, timed = tuple(map(Path, body.get("deps", []))), any(s.is_timed() for s in sections)
    exclusive = meta.get("exclusive", False) or timed
    return Stage(
        name=name,
        command=body["cmd"],
        params=params | probed,
        probed=probed,
        is_off=is_off,
        sections=sections,
        deps=deps,
        output=Path(output),
        cached=flags.get("cache", True),
        exclusive=exclusive,
        all_cores=exclusive or meta.get("all_cores", False),
        gpu=meta.get("gpu", False) or any(section.wants_gpu() for section in sections),
        host_bound=timed or ARTIFACTS / PROBE / "host.json" in deps,
    )
