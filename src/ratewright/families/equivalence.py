"""Equality of families and of links, decided by the values that they compute.

A user's class can hold its parameters in attributes, closures or class variables, and need not define
`__eq__`. Neither its type nor its name therefore identifies it.
"""

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.families.base import Family, ShapedFamily
from ratewright.families.links import Link

# Probabilities, counts and amounts. No value is 1, where all powers of the mean agree.
_MAGNITUDES = np.r_[np.geomspace(1.3e-9, 1.3e12, 43), 0.27, 0.62, 0.85, 0.97]
# Allows for the rounding of two algebraically equal formulas.
_RELATIVE_TOLERANCE = 1e-10


def have_same_deviance(first: Family, second: Family, ignore_shape: bool = False) -> bool:
    """Return True if two families have the same unit deviance and variance function.

    Their deviances can then be subtracted or ranked, as those of the Poisson and quasi-Poisson can.

    Parameters
    ----------
    first, second : Family
        Families whose theta or power, if they have one, is known.
    ignore_shape : bool
        Compare both at the theta or power of `first`.
    """
    if ignore_shape and isinstance(first, ShapedFamily) and isinstance(second, ShapedFamily):
        second = second.with_shape(first.shape.value, first.shape.estimated)
    shapes = [family.shape.value if family.shape else None for family in (first, second)]
    if shapes[0] != shapes[1] or tuple(first.bounds) != tuple(second.bounds):
        return False
    means = _build_mean_grid(*first.bounds)
    y, mu = (values.ravel() for values in np.meshgrid(means, means))
    is_unequal = y != mu  # At y = mu the deviance is rounding error alone.
    y = y[is_unequal]
    mu = mu[is_unequal]
    with np.errstate(all="ignore"):
        return _are_close(first.variance(means), second.variance(means)) and _are_close(
            first.deviance(y, mu), second.deviance(y, mu)
        )


def is_same_link(first: Link, second: Link) -> bool:
    """Return True if two links map every mean to the same linear predictor."""
    means = _build_mean_grid(-np.inf, np.inf)
    with np.errstate(all="ignore"):
        return _are_close(first.link(means), second.link(means))


def _build_mean_grid(lower: float, upper: float) -> FloatArray:
    """Return means of every magnitude that lie strictly between `lower` and `upper`."""
    means = np.r_[_MAGNITUDES, -_MAGNITUDES, lower + _MAGNITUDES, upper - _MAGNITUDES]
    return np.unique(means[(means > lower) & (means < upper)])


def _are_close(first: FloatArray, second: FloatArray) -> bool:
    return bool(np.allclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True))
