"""Running on Slurm. Every step that is bound to the host runs on one node, and has it to itself.

A job asks that node for its fingerprint before anything is scheduled, as freshness depends on it.
Each step then takes the fingerprint again where it runs, and refuses to go on if it differs.
"""

import json
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from pareflow.errors import PareflowError, did_you_mean
from pareflow.flow.digests import read_memo, write_whole
from pareflow.flow.graph import STATE, Stage
from pareflow.host import Host, describe_host

logger = logging.getLogger(__name__)

_NODE = STATE / "node.json"
_KEYS = ("gpus", "partition", "account", "node")


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int  # as Slurm counts them
    gpus: int
    host: Host

    @classmethod
    def remembered(cls) -> Self | None:
        known = read_memo(_NODE)
        return cls(host=Host(**known.pop("host")), **known) if known else None


@dataclass(frozen=True)
class Cluster:
    """From `config: {slurm: {...}}` in the profile."""

    options: Mapping[str, Any]
    node: Node

    @classmethod
    def find(cls, options: Mapping[str, Any], *, ask: bool) -> Self:
        """Without `ask`, the last answer serves, if there is one."""
        for key in options.keys() - _KEYS:
            raise PareflowError(f"The profile's slurm.{key} is unknown.{did_you_mean(key, _KEYS)}")
        last = Node.remembered()
        return cls(options, last if last and not ask else _ask(options, last))

    def resources(self, stage: Stage, cores: int) -> dict[str, Any]:
        """In the terms of Snakemake's executor plugin. `cores` is for a step that takes many."""
        resources = {f"slurm_{key}": value for key, value in _places(self.options).items()}
        if stage.host_bound:  # all alike, or they would see other cores and GPUs
            resources["slurm_extra"] = f"--exclusive --nodelist={shlex.quote(self.node.name)}"
            resources["cpus_per_task"] = self.node.cpus
        elif stage.all_cores:  # a job that wants more than a node has would wait for ever
            resources["cpus_per_task"] = min(cores, self.node.cpus)
        if self.node.gpus and (stage.host_bound or stage.gpu):
            resources["gres"] = f"gpu:{self.node.gpus}"
        return resources


def _places(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in ("partition", "account") if options.get(key)}


def _ask(options: Mapping[str, Any], last: Node | None) -> Node:
    places = {key: f"--{key}={value}" for key, value in _places(options).items()}
    if (gpus := options.get("gpus", "auto")) == "auto":
        within = [places["partition"]] if "partition" in places else []
        listed = _run("sinfo", "--noheader", "--format=%P %G", *within).splitlines()
        gpus = int(any(" gpu" in line and (within or "* " in line) for line in listed))
    # Another node would be another host, and everything would be measured again.
    name = options.get("node") or (last.name if last else None)
    logger.info(
        "waiting for Slurm to give %s to itself",
        f"{name} (to choose again, delete {_NODE})" if name else "the probe a node",
    )
    flags = [*places.values(), "--exclusive", "--nodes=1", "--ntasks=1", "--time=5"]
    flags += [f"--nodelist={name}"] if name else []
    flags += [f"--gres=gpu:{gpus}"] if gpus else []
    # As the steps are run. `srun --exclusive` by itself would bind its one task to one CPU.
    task = f'srun --cpus-per-task="$SLURM_JOB_CPUS_PER_NODE" "$0" -m {__name__}'
    found = json.loads(_run("salloc", *flags, "sh", "-c", task, sys.executable).splitlines()[-1])
    write_whole(_NODE, json.dumps(found | {"gpus": int(gpus)}))
    return Node(host=Host(**found.pop("host")), gpus=int(gpus), **found)


def _run(*command: str) -> str:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(["src", os.environ.get("PYTHONPATH", "")])
    }
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        raise PareflowError(
            f"There is no `{command[0]}`. Run this on a Slurm login node."
        ) from None
    if result.returncode:
        raise PareflowError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


if __name__ == "__main__":  # on the node
    name, cpus = os.environ["SLURMD_NODENAME"], int(os.environ["SLURM_CPUS_ON_NODE"])
    json.dump({"name": name, "cpus": cpus, "host": asdict(describe_host())}, sys.stdout)
