"""The host's cores, its memory and its C allocator, without JAX."""

import contextlib
import ctypes
import math
import os
import platform
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_cores() -> int:
    """The cores that this process may use: its affinity mask, capped by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def total_memory() -> int:
    """The bytes that this process could have: the machine's, capped by a container's limit and by ulimit."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 62
    with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
        memory = min(memory, int(_MEMORY_LIMIT.read_text()))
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
