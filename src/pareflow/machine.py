"""The cores and GPUs that this process may use."""

import os
import shutil
import subprocess

import joblib


def usable_cores() -> int:
    """Physical cores, within this process's affinity and its container's quota."""
    return int(joblib.cpu_count(only_physical_cores=True))


def allowed_threads() -> int:
    """One per core, or fewer by `OMP_NUM_THREADS`, in which Snakemake gives a step its share."""
    allowance = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(allowance) or 1, usable_cores()) if allowance.isdecimal() else usable_cores()


def visible_gpus() -> list[str]:
    """Asks the driver's tool, which is far quicker than importing a CUDA library."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if shutil.which("nvidia-smi") is None or visible in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True)
    gpus = result.stdout.strip().splitlines() if result.returncode == 0 else []
    # CUDA and nvidia-smi number devices differently, so the choice matters only if they differ.
    return [*gpus, f"visible: {visible}"] if visible and len(set(gpus)) > 1 else gpus
