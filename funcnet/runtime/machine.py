"""The host's cores, its memory and its C allocator, without JAX."""

import contextlib
import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroup_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Those files' numbers, for this process's cgroup and each above it. Version 2 has no `controller`."""
    try:
        groups = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for own in (Path(path) for _, controllers, path in groups if controller in controllers.split(",")):
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
                folder = _CGROUPS / controller / group.relative_to("/")
                numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
                if min(numbers) > 0:
                    yield numbers


def usable_cores() -> int:
    """The cores that this process may use: its affinity mask, capped by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_limits("", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def total_memory() -> int:
    """The bytes that this process could have: the machine's, capped by a container's limit and by ulimit."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 62
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    memory = min([memory, *(limit for [limit] in limits)])
    if sys.platform == "linux":
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        memory = min([memory, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
    return memory


def require_memory(needed: int, what: str) -> None:
    """A host that runs out of memory kills the process without a word, so it is asked beforehand."""
    if needed > (room := total_memory()):
        raise MemoryError(
            f"{what} needs {needed / 2**30:,.1f} GB, and this process can have {room / 2**30:,.1f} GB."
        )


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's temporaries back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Hand the kernel the pages that glibc holds unused, this once."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
