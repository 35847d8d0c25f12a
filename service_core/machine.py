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


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_megabytes() -> float:
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return float(min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]) / 2**20)


def has_own_memory() -> bool:
    """Whether a cgroup limits this process to less than the machine's memory, as a container's limit does."""
    return bool(usable_megabytes() < psutil.virtual_memory().total / 2**20)


def machine_id() -> str:
    """Return a name that is the same for all processes on this machine, also across its containers."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else platform.node()


def _numbers(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the limits in these files, for this process's cgroup and each of its ancestors.

    Cgroups version 2 has a single tree, which is selected by the empty controller name.
    """
    for folder in _folders(controller):
        # No limit is written as `max`, or as -1.
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in file_names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _folders(controller: str) -> Iterator[Path]:
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controller / group for group in (own, *own.parents))
