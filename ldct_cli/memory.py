"""Settings of the whole process, which a library must leave alone."""

import ctypes
import gc
import platform

_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000
_MALLOC_OPTIONS = {-1: 2**28, -3: 2**25, -8: 1}
"""glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX."""


def keep_freed_memory() -> None:
    """Each layer's output would otherwise go back to the system, and come again page by page in the next."""
    if platform.libc_ver()[0] == "glibc":
        for option in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(*option)


def collect_seldom() -> None:
    """For a command that is mostly imports, which make many objects and no garbage."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
