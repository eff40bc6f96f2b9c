"""How many cores and how much memory the operating system lets this process use."""

import math
import os
from functools import cache

# Smaller outputs are allocated without asking, since asking costs as much as a small search.
_UNCHECKED_BYTES = 1 << 26


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _cgroup_settings(controller: str, names: tuple[str, ...], root: str = "/") -> list[list[float]]:
    """Read the named files in this process's cgroup and in each of its ancestors.

    Version 1 and version 2 use different names, so the files of the other are simply absent.
    Groups that set no limit are left out.
    """
    settings = []
    for entry in _words(f"{root}proc/self/cgroup"):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"{root}sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
            words = [word for name in names for word in _words(f"{folder}/{name}")]
            if words and words[0].isdigit():
                settings.append([float(word) for word in words])
    return settings


@cache
def cpu_quota(root: str = "/") -> float:
    """Return the number of cores that cgroups allow, rounded up; infinity for no quota."""
    quotas = _cgroup_settings("cpu", ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"), root)
    return min((math.ceil(quota / period) for quota, period in quotas), default=math.inf)


def available_bytes(root: str = "/") -> float:
    """Return the memory that a new array could fill without swapping or being killed."""
    meminfo = _words(f"{root}proc/meminfo")
    if "MemAvailable:" in meminfo:
        free = 1024.0 * int(meminfo[meminfo.index("MemAvailable:") + 1])
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _cgroup_settings("memory", ("memory.max", "memory.limit_in_bytes"), root)
    return min([free, *(limit for (limit,) in limits)])


def fits(n_bytes: float) -> bool:
    """Say whether an output of this size can be held."""
    return n_bytes <= _UNCHECKED_BYTES or n_bytes <= available_bytes()


def require_memory(n_bytes: int, what: str, advice: str) -> None:
    """Refuse an output that cannot be held.

    Allocating it would often succeed, and the process be killed later, as it is filled.
    """
    if not fits(n_bytes):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, but {available_bytes() / 1e9:,.1f} GB "
            f"of memory is available. {advice}"
        )
