"""Tunes the C library's allocator."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory(most_mb: int) -> None:
    """glibc returns large tensors to the system at once, and every step would fault them in again.

    This holds for the whole process, so only our own programs call it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, most_mb << 20)
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)


def return_freed_memory() -> None:
    """Tensors that come and go between small lasting objects leave holes, which glibc would keep for ever."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
