"""Round numbers, for bin edges and axis ticks."""

import math

_FLOAT_DIGITS = 15  # A float64 holds this many significant decimal digits exactly.
_MIN_MAGNITUDE = 1e-290  # Keeps the smallest step above float64's underflow.


def find_round_number(low: float, high: float) -> float:
    """Return the number in (low, high] with the fewest digits, preferring a final 5, or `high` if none."""
    max_power = math.ceil(math.log10(max(abs(low), abs(high), _MIN_MAGNITUDE)))
    powers = range(max_power, max_power - _FLOAT_DIGITS - 1, -1)
    for step in (multiple * 10.0**power for power in powers for multiple in (5, 1)):
        for rounding in (math.floor, math.ceil):
            candidate = float(f"{step * rounding((low + high) / 2 / step):.{_FLOAT_DIGITS}g}")
            if low < candidate <= high:
                return candidate + 0.0  # Adding zero turns -0.0 into 0.0.
    return float(high)


def compute_round_ticks(low: float, high: float, max_count: int) -> list[float]:
    """Return up to about `max_count` ticks in (low, high], spaced by 1, 2 or 5 times a power of ten."""
    min_step = (high - low) / max_count
    unit = 10.0 ** math.floor(math.log10(min_step))
    step = unit * next((multiple for multiple in (1, 2, 5) if multiple * unit >= min_step), 10)
    indices = range(math.floor(low / step) + 1, math.floor(high / step) + 1)
    return [float(f"{step * index:.12g}") for index in indices]
