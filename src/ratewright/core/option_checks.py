"""Validation of option values."""

from collections.abc import Iterable
from numbers import Integral, Real

from ratewright.core.errors import OptionError
from ratewright.core.phrases import format_suggestion


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Raise an OptionError unless `value` is one of `choices`."""
    known = list(choices)
    if value not in known:
        hint = format_suggestion(str(value), known)
        raise OptionError(f"{option} cannot be {value!r}.{hint} The choices are {', '.join(known)}.")


def check_fraction(option: str, value: float) -> None:
    """Raise an OptionError unless `value` is strictly between 0 and 1."""
    if not (isinstance(value, (float, Real)) and 0 < value < 1):
        raise OptionError(f"{option} must be a number between 0 and 1, not {value!r}.")


def check_count(option: str, value: int) -> None:
    """Raise OptionError unless a count of folds or path points is an integer from 2 to 1,000."""
    if not (isinstance(value, (int, Integral)) and 2 <= value <= 1000):
        raise OptionError(f"{option} must be an integer from 2 to 1,000, not {value!r}.")


def check_seed(seed: int) -> None:
    """Raise OptionError unless `seed` is a non-negative integer."""
    if not (isinstance(seed, Integral) and seed >= 0):
        raise OptionError(f"seed must be an integer, 0 or more, not {seed!r}.")
