"""How many threads can really run at once."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Return the number of cores that this thread's affinity and its control groups allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _quota() or cores)


@functools.cache
def _quota() -> int | None:
    """Return the tightest limit on CPU time. A hosted notebook may see 64 cores and get 2."""
    limits = []
    for paths in _quota_files():
        with suppress(OSError, ValueError):  # No limit is written "max", or -1.
            quota, period = (int(word) for path in paths for word in path.read_bytes().split())
            if quota > 0:
                limits.append(max(1, quota // period))
    return min(limits, default=None)


def _quota_files() -> Iterator[list[Path]]:
    """Yield the files with a quota and its period, for our Linux cgroup and each one above it.

    A container's limit is at the top, and JupyterHub's for one user is further down.
    """
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes())
    except OSError:
        memberships = "0::/\n1:cpu:/"
    for controllers, name in re.findall(r"^\d+:([^:]*):/(.*)", memberships, re.MULTILINE):
        for group in (Path(name), *Path(name).parents):
            if not controllers:  # Version 2.
                yield [_GROUPS / group / "cpu.max"]
            elif "cpu" in controllers.split(","):
                folder = _GROUPS / "cpu" / group
                yield [folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"]
