"""How many cores this process may use."""

import os
from pathlib import Path


def usable_cores() -> int:
    """The cores in the affinity mask, or fewer under a container's quota. Libraries see the whole host."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        return cores
