"""How many cores and how much memory the operating system lets this process use."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache

if sys.platform == "win32":
    from nnkit._core.system import windows

# Smaller outputs are allocated without asking, since asking costs as much as a small search.
_UNCHECKED_BYTES = 1 << 26


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _cgroup_folders(controller: str, root: str) -> Iterator[str]:
    """Yield this process's cgroup and each of its ancestors.

    Version 1 and version 2 use different names in them, so the other's files are simply absent.
    """
    for entry in _words(f"{root}proc/self/cgroup"):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            parts = group.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield f"{root}sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"


def _numbers(folder: str, *names: str) -> list[float]:
    """Read the numbers in these files. A group that sets no limit has none."""
    words = [word for name in names for word in _words(f"{folder}/{name}")]
    return [float(word) for word in words] if words and words[0].isdigit() else []


@cache
def cpu_quota(root: str = "/") -> float:
    """Return the number of cores that cgroups allow, rounded up; infinity for no quota."""
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = filter(None, (_numbers(folder, *names) for folder in _cgroup_folders("cpu", root)))
    return min((math.ceil(quota / period) for quota, period in quotas), default=math.inf)


def _free_in_cgroup(folder: str) -> float:
    """Return a group's limit less what it uses, not counting the cache of files."""
    limit = _numbers(folder, "memory.max", "memory.limit_in_bytes")
    if not limit:
        return math.inf
    used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes"))
    words = _words(f"{folder}/memory.stat")
    stat = dict(zip(words[::2], words[1::2], strict=True))
    # Version 1 counts a group's descendants only in its totals.
    cached = (stat.get(f"total_{x}", stat.get(x, 0)) for x in ("active_file", "inactive_file"))
    return max(limit[0] - max(used - sum(map(float, cached)), 0), 0)


def available_bytes(root: str = "/") -> float:
    """Return the memory that a new array could fill without swapping or being killed."""
    if sys.platform == "win32":
        return windows.available_memory()
    meminfo = _words(f"{root}proc/meminfo")
    if "MemAvailable:" in meminfo:
        free = 1024.0 * int(meminfo[meminfo.index("MemAvailable:") + 1])
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([free, *map(_free_in_cgroup, _cgroup_folders("memory", root))])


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
