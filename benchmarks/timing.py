"""Wall-clock timing."""

import statistics
import time


def time_call(function):
    """Return the seconds that one call takes, and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_warm_calls(function, repeat_count=5):
    """Return the median seconds of `repeat_count` calls after a warm-up, and the warm-up's result."""
    result = function()
    return statistics.median(time_call(function)[0] for _ in range(repeat_count)), result
