"""How much memory some work takes, and how much there is."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path

import torch


def peak_allocation(work: Callable[[], object], device: torch.device) -> int:
    """The most bytes of tensors that `work` holds at once, beyond those that existed."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    # The process's own size would not do: malloc keeps what earlier work has freed.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler's log, which is all noise here
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can still take, in its container or its cluster job too."""
    return min(1024 * _field(root / "proc/meminfo", "MemAvailable:"), *_cgroup_room(root), 2**63)


def _cgroup_room(root: Path) -> Iterator[int]:
    """Each enclosing group may set a limit. Cached files give way, so they do not count."""
    versions = {
        "": ("sys/fs/cgroup", "memory.max", "anon"),
        "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
    }
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller in versions:
            mount, limit_file, used = versions[controller]
            for group in (Path(path), *Path(path).parents):
                file = root / mount / group.relative_to("/") / limit_file
                if file.exists() and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit) - _field(file.with_name("memory.stat"), used)


def _field(file: Path, name: str) -> int:
    (value,) = re.findall(rf"^{name}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(value)
