"""How many threads can really run at once."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

# The files that give a Linux container's CPU time and its period: cgroup v2, then v1.
_QUOTA_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def available_cores() -> int:
    """Return the number of cores that this thread's affinity and its container allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _quota() or cores)


@functools.cache
def _quota() -> int | None:
    """Return the container's limit. A hosted notebook often sees 64 cores and may use 2."""
    for paths in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No limit is written "max", or -1.
            quota, period = (int(word) for path in paths for word in Path(path).read_text().split())
            if quota > 0:
                return max(1, math.floor(quota / period))
    return None
