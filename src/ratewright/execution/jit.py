"""Compilation of kernels with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compile_kernel(function: F) -> F:
    """Compile `function` to run without the GIL, and cache the machine code on disk if possible."""
    # Reassociation lets sums vectorise. The flags that assume away NaN and infinity stay off.
    compile_function = partial(
        numba.njit, function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    try:
        return cast(F, compile_function(cache=True))
    except RuntimeError:  # A read-only install with no writable home has no cache directory.
        return cast(F, compile_function())
