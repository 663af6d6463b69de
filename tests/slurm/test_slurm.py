"""The pipeline on a real one-node Slurm, on loopback. Run it with `make test-slurm`, as root."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from tiny_workspace import build_workspace
from workspaces import built

from pareflow.machine import usable_cores

# The executor plugin drops SLURM_CONF, so it has to be here.
CONFIG = Path("/etc/slurm/slurm.conf")
SETTINGS = """ClusterName=pareflow
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=3600
GresTypes=nic,gpu
NodeName=worker NodeHostname={host} NodeAddr=127.0.0.1 CPUs={cpus} Gres=nic:1,gpu:1 RealMemory=16000
PartitionName=main Nodes=worker Default=YES State=UP
"""


@pytest.fixture
def cluster(tmp_path):
    """Slurm hands out its one GPU like any other, though only /dev/null is behind it."""
    assert shutil.which("slurmd"), "Install Debian's slurm-wlm and munge."
    assert not CONFIG.exists(), "This machine has a Slurm of its own. Use another."
    (folder := tmp_path / "slurm").mkdir()
    (key := folder / "munge.key").write_bytes(os.urandom(128))
    key.chmod(0o600)
    host, cpus = socket.gethostname().partition(".")[0], len(os.sched_getaffinity(0))
    files = {
        CONFIG: SETTINGS.format(host=host, cpus=cpus, folder=folder),
        CONFIG.with_name("gres.conf"): "Name=nic Count=1\nName=gpu File=/dev/null\n",
    }
    munge = [f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file")]
    daemons = (
        ["munged", "--foreground", "--force", f"--key-file={key}", *munge],
        ["slurmctld", "-D"],
        ["slurmd", "-D", "-N", "worker"],
    )
    with ExitStack() as running:
        for file, text in files.items():
            file.write_text(text)
            running.callback(file.unlink)
        log = running.enter_context((folder / "log").open("w"))
        for command in daemons:
            daemon = running.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            running.callback(daemon.terminate)
            time.sleep(1)
        deadline = time.monotonic() + 60
        while "idle" not in subprocess.run(["sinfo"], capture_output=True, text=True).stdout:
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(1)
        yield


def jobs():
    """What Slurm itself recorded of each step's job."""
    listed = subprocess.check_output(["scontrol", "show", "job", "--oneliner"], text=True)
    return {
        m[1]: line for line in listed.splitlines() if (m := re.search(r"Comment=rule_(\S+)", line))
    }


def test_host_bound_steps_get_the_node_its_gpu_and_its_fingerprint(cluster, tmp_path):
    assert usable_cores() > 1, "The login side is told from the node by having one core."
    workspace = build_workspace(tmp_path)
    workspace.set("measure.device", "auto")
    workspace.set("engine.variants", ["dense"])
    workspace.set("prune.variants.half", {"ratio": 0.5, "finetune": {"epochs": 1}})
    # This cluster has no accounting database.
    options = "--slurm-no-account", "--slurm-status-command=squeue"
    options += "--slurm-init-seconds-before-status-checks=2", "--seconds-between-status-checks=2"
    one_core = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    command = *one_core, "snakemake", "--profile", "profiles/slurm", "reports/", *options
    assert "The report is" in workspace.run(*command)

    assert float(workspace.rows()["dense", "onnxruntime"]["top1"]) == 90
    assert workspace.json("artifacts/probe/host.json")["cores"] == usable_cores()
    assert workspace.json("artifacts/latency/timings.json")["host"]["cores"] == usable_cores()
    submitted = jobs()
    alone = {name for name, job in submitted.items() if "OverSubscribe=NO" in job}
    measuring = {"reference", "accuracy@dense", "accuracy@half", "latency", "training"}
    assert alone == {*measuring, "engine@dense"}
    assert all("ReqNodeList=worker" in submitted[name] for name in alone)
    assert {name for name, job in submitted.items() if "gpu:1" in job} == {*alone, "prune@half"}

    assert "Nothing to be done" in workspace.run(*command)
    assert "latency" in workspace.run(*one_core, "snakemake", "--dry-run", "reports/")

    # Under another name, this machine is a login node: the node's results stand, or DVC stops.
    login = "unshare", "--uts", "sh", "-c", 'hostname login && exec "$@"', "sh", *one_core
    assert built(workspace.run(*login, "dvc", "repro")) == set()
    workspace.set("latency.batch_sizes", [2])
    assert "This is a Slurm login node" in workspace.run(*login, "dvc", "repro", fails=True)
