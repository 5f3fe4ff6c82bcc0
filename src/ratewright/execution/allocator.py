"""Tuning of glibc's malloc for chunk-sized temporary arrays.

By default malloc maps each such array afresh. A Poisson fit of 678,000 rows then takes about 20,000 page
faults instead of 1,500, and a fifth more CPU time. On a Dask worker it takes 86,000, and twice the time.
"""

import ctypes
import os
import sys
from functools import cache

import numpy as np

# mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MEBIBYTE = 1 << 20


@cache
def configure_allocator() -> None:
    """Make malloc reuse temporary arrays. This runs once, when data is first opened, and not at import.

    In an ordinary process it changes no setting: it allocates and frees one block.
    """
    if sys.platform == "linux":
        import resource

        # Freeing a mapped block raises the dynamic mmap threshold to its size: see mallopt(3).
        np.empty(16 * _MEBIBYTE, np.uint8)
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        # Dask sets this variable on its workers, and it disables the dynamic threshold.
        if "MALLOC_TRIM_THRESHOLD_" in os.environ:
            mallopt(_M_MMAP_THRESHOLD, 4 * _MEBIBYTE)
            mallopt(_M_TRIM_THRESHOLD, 32 * _MEBIBYTE)
        # Each thread's arena reserves 64 MiB of address space, which would exhaust a limit set by ulimit -v.
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            mallopt(_M_ARENA_MAX, 2)
