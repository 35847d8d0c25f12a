"""The cores and memory that this process may use. In a container, its control group (cgroup) sets the limits."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_OWN_GROUPS = Path("/proc/self/cgroup")
# Cgroups version 1 has a tree for each controller, such as `cpu`. Version 2 has one tree, whose name is empty.
_UNIFIED = ""


def usable_cores() -> int:
    """Return the number of cores that this process may run on, capped by any cgroup's CPU quota, rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_2 = _cgroup_limits(_UNIFIED, "cpu.max")
    version_1 = _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    # A quota is the CPU time allowed in each period, so their ratio is a number of cores.
    return min([cores, *(math.ceil(quota / period) for quota, period in [*version_2, *version_1])])


def usable_megabytes() -> float:
    """Return the machine's memory, or the lowest cgroup limit if that is less."""
    limits = [*_cgroup_limits(_UNIFIED, "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return float(min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]) / 2**20)


def has_cgroup_memory_limit() -> bool:
    """Whether a cgroup limits this process to less than the machine's memory, as a container's limit does."""
    return bool(usable_megabytes() < psutil.virtual_memory().total / 2**20)


def machine_id() -> str:
    """Return a name that is the same for all processes on this machine, also across its containers."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else platform.node()


def _cgroup_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, as one list for each cgroup of this process that sets such a limit."""
    for folder in _cgroup_folders(controller):
        # A cgroup without a limit has `max` (a ValueError) or -1 in the file, and is skipped.
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in file_names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's cgroup for a controller, and then its ancestors, whose limits apply too."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controller / group for group in (own, *own.parents))
