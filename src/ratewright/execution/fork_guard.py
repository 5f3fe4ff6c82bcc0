"""An error in place of a deadlock in a forked process.

A fork copies polars' thread pool without its threads, so the child's first query never returns. In such a
child only, polars' query entry points are wrapped to raise when ratewright calls them. Fitting, predicting
and rating in-memory data do not use the pool, so they still work there. The parent process is never patched,
and the child's other callers of polars are unaffected.
"""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from ratewright.core.errors import RatewrightError

_MESSAGE = (
    "This process was forked after its parent had used polars, so this operation would deadlock. "
    'Start workers with the "spawn" method, as in multiprocessing.get_context("spawn").Pool().'
)
# Importing polars starts polars-ooc-cleaner, which is not part of the pool.
_POOL_THREAD_NAME = rb"polars-\d|async-executor|rayon-|tokio-"
# The attributes of polars, and of its frame classes, that submit work to the thread pool.
_POOL_ENTRY_POINT = r"_?collect(_\w+)?|concat|(read|scan|sink|write)_\w+"
# This module converts columns with single expressions, which polars evaluates on the calling thread.
_POOL_FREE_MODULE = "ratewright.io.conversion"
# Linux sets this bit of /proc/<pid>/stat's flags in a process that has forked and not called exec.
_PF_FORKNOEXEC = 0x40

_is_pool_started_at_fork = False


def install_fork_guard() -> None:
    """Guard the processes that this one forks, and this one if it was forked before importing ratewright."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_record_pool_state, after_in_child=lambda: _is_pool_started_at_fork and _patch_polars()
        )
    if "polars" in sys.modules and _is_forked() and not _has_pool("self") and _has_pool(os.getppid()):
        _patch_polars()


def _record_pool_state() -> None:
    global _is_pool_started_at_fork
    # Without /proc the threads cannot be listed, so an imported polars is assumed to have started them.
    _is_pool_started_at_fork = "polars" in sys.modules and (sys.platform != "linux" or _has_pool("self"))


def _read_proc_file(path: str) -> bytes:
    """Return the content of /proc/`path`, which is empty if there is no /proc or the thread has exited."""
    with suppress(OSError), open(f"/proc/{path}", "rb") as file:
        return file.read()
    return b""


def _is_forked() -> bool:
    fields = _read_proc_file("self/stat").rpartition(b")")[2].split()
    return bool(fields and int(fields[6]) & _PF_FORKNOEXEC)


def _has_pool(process_id: int | str) -> bool:
    _, thread_ids, _ = next(os.walk(f"/proc/{process_id}/task"), ("", [], []))
    names = (_read_proc_file(f"{process_id}/task/{thread_id}/comm") for thread_id in thread_ids)
    return any(re.match(_POOL_THREAD_NAME, name) for name in names)


@cache  # A grandchild inherits the wrappers, and must not wrap them again.
def _patch_polars() -> None:
    pl = sys.modules["polars"]
    for owner in (pl, pl.LazyFrame, pl.DataFrame):
        for name in filter(re.compile(_POOL_ENTRY_POINT).fullmatch, dir(owner)):
            _guard_attribute(owner, name, lambda _: True)
    # Of these two, only gathering rows and importing an Arrow table use the pool.
    _guard_attribute(pl.DataFrame, "__getitem__", lambda keys: not isinstance(keys[0], str | int | slice))
    _guard_attribute(pl.DataFrame, "__init__", lambda data: bool(data) and hasattr(data[0], "to_batches"))


def _guard_attribute(owner: object, name: str, uses_pool: Callable[[tuple[Any, ...]], bool]) -> None:
    """Replace a function with one that raises if `uses_pool` holds for its arguments after the first."""
    from traceback import walk_stack  # It is slow to import, and only a forked child needs it.

    function = getattr(owner, name)

    @wraps(function)
    def call_guarded(*arguments: Any, **options: Any) -> Any:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        callers = (module for module in modules if module.startswith("ratewright.") and module != __name__)
        if uses_pool(arguments[1:]) and next(callers, None) not in (None, _POOL_FREE_MODULE):
            raise RatewrightError(_MESSAGE)
        return function(*arguments, **options)

    setattr(owner, name, call_guarded)
