"""The thread pool, and the limit on BLAS's threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ratewright.core.progress import check_cancelled

T = TypeVar("T")
U = TypeVar("U")

BLOCK_SIZE = 256  # Fixed, so that rounding does not depend on the thread count.
CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_thread_count = ContextVar("thread_count", default=CORE_COUNT)
# A worker runs nested calls serially, since waiting for its own pool could deadlock.
_is_worker = ContextVar("is_worker", default=False)


def map_parallel(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield `function(item)` in order, computed on the thread pool with a bounded number of pending items."""
    items = iter(items)
    first_items = deque(islice(items, 2))
    thread_count = _thread_count.get() if len(first_items) > 1 and not _is_worker.get() else 1
    # Popping releases the first items once they are processed. A stream's items are large.
    items = chain((first_items.popleft() for _ in range(len(first_items))), items)
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            check_cancelled()
            if thread_count == 1:
                yield ignore_float_errors(function, item)
                continue
            pending.append(_get_pool(thread_count, os.getpid()).submit(ignore_float_errors, function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
            check_cancelled()
    finally:
        for future in pending:
            future.cancel()


def map_blocks(function: Callable[[slice], None], size: int) -> None:
    """Call `function` in parallel on slices of `BLOCK_SIZE` that cover `range(size)`, last slice first."""
    blocks = [slice(start, start + BLOCK_SIZE) for start in reversed(range(0, size, BLOCK_SIZE))]
    list((map_parallel if len(blocks) > 1 else map)(function, blocks))


def ignore_float_errors(function: Callable[[T], U], item: T) -> U:
    """Call `function(item)` without numpy's warnings. Callers check results for overflow and NaN."""
    with np.errstate(all="ignore"):
        return function(item)


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads within the block. None keeps the current number."""
    token = _thread_count.set(count or _thread_count.get())
    try:
        yield
    finally:
        _thread_count.reset(token)


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool of this process. `process_id` is in the cache key because a fork loses threads."""
    return ThreadPoolExecutor(thread_count, "ratewright", _is_worker.set, (True,))


_get_blas_controller = cache(ThreadpoolController)
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_user_count = 0

if hasattr(os, "register_at_fork"):  # A child must not inherit a lock that another thread holds.
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, since its threads compete with the pool and change the rounding.

    The limit is process-wide, so concurrent fits share it by reference counting.
    """
    global _blas_user_count
    with _blas_lock:
        if _blas_user_count == 0:
            _blas_limit.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if _blas_user_count == 0:
                _blas_limit.close()
