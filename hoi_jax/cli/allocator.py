"""Tuning of glibc's allocator for the commands that run a model.

On a CPU, XLA allocates its temporary buffers at every call. By default glibc maps such large blocks with `mmap` each
time, and the page faults take a third of a step or more.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
# Larger blocks stay memory-mapped: glibc often cannot reuse a freed block for an aligned one, and so retains several.
_MMAP_THRESHOLD_BYTES = 2**28


def tune_allocator() -> None:
    """Makes glibc reuse freed blocks. This cannot be undone, so call it only in a process that the command owns.

    Call it before JAX first computes, because a running thread does not change its arena.
    """
    # PyTorch's oneDNN would cache a convolution for each photo size, which takes gigabytes over many photos.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
