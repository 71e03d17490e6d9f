"""Tuning glibc's allocator, which only a process of our own may do. Elsewhere this does nothing."""

import ctypes
import platform

_OPTIONS = {-8: 1, -3: 2**27, -1: 2**30, 1: 0}
"""M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_MXFAST."""
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Have freed images used again, and not paged in anew."""
    if _GLIBC:
        for option in _OPTIONS.items():
            _GLIBC.mallopt(*option)


def release_freed_memory() -> None:
    """Give the system back what is free, since the large images that follow would not fit in its gaps."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
