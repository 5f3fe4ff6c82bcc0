"""Piecewise polynomials, and the B-spline basis in that form.

`scipy.interpolate.BSpline` gives the same values, and the tests compare the two. It is not used because
importing it takes about half a second, which every process that fits or loads a spline would pay, and it
evaluates no faster.
"""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.binning import find_bin_indices


@dataclass(frozen=True)
class PiecewisePolynomials:
    """Functions that are polynomials between `breakpoints`. The outer intervals extend to infinity.

    `coefficients` is indexed by interval, function and power of u, which runs from 0 to 1 over the interval.
    """

    breakpoints: FloatArray
    coefficients: FloatArray

    def combine_functions(self, weights: FloatArray) -> "PiecewisePolynomials":
        """Return the linear combination of the functions that each column of `weights` gives."""
        return PiecewisePolynomials(self.breakpoints, weights.T @ self.coefficients)

    def differentiate(self, order: int) -> "PiecewisePolynomials":
        """Return the derivatives of this order with respect to x."""
        coefficients = np.polynomial.polynomial.polyder(self.coefficients, order, axis=2)
        widths = np.diff(self.breakpoints)[:, None, None]
        return PiecewisePolynomials(self.breakpoints, coefficients / widths**order)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Evaluate by Horner's rule, with a row for each function."""
        intervals = find_bin_indices(self.breakpoints[1:-1], x)
        u = (x - self.breakpoints[intervals]) / np.diff(self.breakpoints)[intervals]
        result = np.zeros((self.coefficients.shape[1], len(x)))
        for values, powers in zip(result, self.coefficients.transpose(1, 2, 0), strict=True):
            for coefficients in powers[::-1]:
                values *= u
                values += coefficients.take(intervals, mode="wrap")  # The fastest mode; all are in range.
        return result


def build_b_splines(knots: FloatArray, degree: int) -> PiecewisePolynomials:
    """Build the B-splines on `knots`, which include the two ends, by the Cox-de Boor recurrence.

    With the padded knots t, B[i, k] = w[i, k] B[i, k - 1] + (1 - w[i + 1, k]) B[i + 1, k - 1], where
    w[i, k] = (x - t[i]) / (t[i + k] - t[i]). See de Boor, A Practical Guide to Splines.
    """
    breakpoints = np.unique(knots)
    t = np.pad(knots, degree, "edge")
    starts = breakpoints[:-1, None, None]
    widths = np.diff(breakpoints)[:, None, None]
    splines = ((t[:-1, None] <= starts) & (starts < t[1:, None])) * np.eye(1, degree + 1)
    for k in range(1, degree + 1):
        supports = (t[k:] - t[:-k])[:, None]
        times_u = np.roll(splines, 1, axis=2)
        weighted = (splines * (starts - t[:-k, None]) + times_u * widths) / np.where(
            supports > 0, supports, 1
        )
        splines = weighted[:, :-1] + (splines - weighted)[:, 1:]
    return PiecewisePolynomials(breakpoints, splines)
