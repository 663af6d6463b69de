"""Running on Slurm. Every step that is bound to the host runs on one node, and has it to itself.

A job asks that node for its fingerprint before anything is scheduled, as freshness depends on it.
Each step then takes the fingerprint again where it runs, and refuses to go on if it differs.
"""

import json
import logging
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from pydantic import BaseModel

from pareflow.errors import PareflowError, did_you_mean
from pareflow.flow.digests import read_memo, write_whole
from pareflow.flow.pipeline import STATE, Stage
from pareflow.measure.host import Host, describe_host

logger = logging.getLogger(__name__)

_NODE = STATE / "node.json"
_KEYS = ("gpus", "partition", "account", "node")
_GPU = re.compile(r"(^|,)(gres[/:])?gpu\b")
_MEASURE_HERE = "PAREFLOW_MEASURE_HERE"


class Node(BaseModel, frozen=True):
    name: str
    cpus: int  # as Slurm counts them
    gpus: int
    host: Host

    @classmethod
    def remembered(cls) -> Self | None:
        known = read_memo(_NODE)
        return cls(**known) if known else None


@dataclass(frozen=True)
class Cluster:
    """From `config: {slurm: {...}}` in the profile."""

    options: Mapping[str, Any]
    node: Node

    @classmethod
    def find(cls, options: Mapping[str, Any], *, ask: bool) -> Self:
        """Without `ask`, the last answer serves if there is one, and a new one is not kept."""
        for key in options.keys() - _KEYS:
            raise PareflowError(f"The profile's slurm.{key} is unknown.{did_you_mean(key, _KEYS)}")
        last = Node.remembered()
        node = last if last and not ask else _ask(options, last)
        if ask:
            write_whole(_NODE, node.model_dump_json())
        return cls(options, node)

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


def measuring_host() -> Host:
    """Outside the profile: this one, or on a login node, the node that was measured last."""
    last = Node.remembered()
    return last.host if last and _is_login_node() else describe_host()


def require_a_host_to_measure() -> None:
    if _is_login_node():
        raise PareflowError(
            "This is a Slurm login node, whose timings would say nothing of the compute nodes. Run "
            f"`snakemake --profile profiles/slurm reports/`, or set {_MEASURE_HERE}=1 to measure "
            "this machine."
        )


def _is_login_node() -> bool:
    """One that can reach a cluster, and is none of its nodes."""
    if os.environ.get(_MEASURE_HERE) or "SLURMD_NODENAME" in os.environ:
        return False
    command = ["sinfo", "--noheader", "--Node", "--format=%N %n"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
    except FileNotFoundError:
        return False
    except subprocess.TimeoutExpired:
        listed = ""
    if not listed.strip():  # the controller is down, or there has never been one
        return _NODE.exists()
    return platform.node().partition(".")[0] not in {n.partition(".")[0] for n in listed.split()}


def offers_a_gpu(listing: str, is_chosen: bool) -> bool:
    """By `sinfo --format='%P %G'`, in which a star marks the default partition."""
    rows = (line.partition(" ") for line in listing.splitlines())
    return any(_GPU.search(gres) and (is_chosen or name.endswith("*")) for name, _, gres in rows)


def _places(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in ("partition", "account") if options.get(key)}


def _ask(options: Mapping[str, Any], last: Node | None) -> Node:
    places = {key: f"--{key}={value}" for key, value in _places(options).items()}
    if (gpus := options.get("gpus", "auto")) == "auto":
        within = [places["partition"]] if "partition" in places else []
        listing = _run("sinfo", "--noheader", "--format=%P %G", *within)
        gpus = int(offers_a_gpu(listing, is_chosen=bool(within)))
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
    return Node(gpus=gpus, **found)


def _run(*command: str) -> str:
    search = os.pathsep.join(["src", os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search}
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
