"""`bs()` and `ns()`: regression splines with the same columns as R's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.design.data_summary import compute_quantiles
from ratewright.design.piecewise import PiecewisePolynomials, build_b_splines
from ratewright.design.terms.base import LearningContext
from ratewright.design.terms.numeric import Curve, create_too_few_values_error
from ratewright.formula.calls import CallOptions

CUBIC = 3
MAX_DEGREE = 5
MAX_DF = 200
MAX_KNOTS = 2_000
# As in R, an interior knot that falls on a boundary moves this fraction of the way to the next knot.
BOUNDARY_SHIFT = 1 / 8


@dataclass(frozen=True, kw_only=True)
class BSpline(Curve):
    """B-splines without the first. `knots` include the boundaries, beyond which the polynomials continue."""

    knots: tuple[float, ...]
    degree: int = CUBIC

    parameters: ClassVar = "x df? knots? degree? boundary_knots?"
    saved_keys: ClassVar = Curve.saved_keys | {
        "basis.kind": "basis_name",
        "basis.knots": "knots",
        "basis.degree": "degree",
    }
    basis_name: ClassVar = "bs"
    degrees: ClassVar[range] = range(1, MAX_DEGREE + 1)
    min_knots: ClassVar = 2

    @classmethod
    def learn_basis(cls, options: CallOptions, context: LearningContext) -> dict[str, Any]:
        """Read the degree, and choose the knots."""
        degree = options.get_integer("degree", 1, MAX_DEGREE, CUBIC)
        return {"knots": _choose_knots(options, context, degree, min_df=degree), "degree": degree}

    def find_invalid_state(self) -> str | None:
        """Check the degree, and that the knots are sorted and distinct from the boundaries."""
        if self.degree not in self.degrees:
            return "splines"
        gaps = np.diff(self.knots)
        is_sorted = np.isfinite(self.knots).all() and (gaps >= 0).all()
        is_valid = self.min_knots <= len(self.knots) <= MAX_KNOTS and is_sorted and gaps[[0, -1]].all()
        return super().find_invalid_state() if is_valid else "knots"

    @property
    def basis_size(self) -> int:
        """The degree plus the number of interior knots."""
        return len(self.knots) - 2 + self.degree

    def build_basis_transform(self, b_splines: PiecewisePolynomials) -> FloatArray:
        """Return a column for each basis function, with its coefficients on the B-splines."""
        return np.eye(b_splines.coefficients.shape[1])[:, 1:]

    @cached_property
    def functions(self) -> PiecewisePolynomials:
        """The basis functions between the boundary knots."""
        b_splines = build_b_splines(np.array(self.knots), self.degree)
        return b_splines.combine_functions(self.build_basis_transform(b_splines))

    def evaluate_basis(self, x: FloatArray) -> list[FloatArray]:
        """Evaluate the piecewise polynomials."""
        return list(self.functions(x))


@dataclass(frozen=True, kw_only=True)
class NaturalSpline(BSpline):
    """Cubic splines with no curvature at the boundary knots, which continue as straight lines."""

    parameters: ClassVar = "x df? knots? boundary_knots?"
    basis_name: ClassVar = "ns"
    degrees: ClassVar = range(CUBIC, CUBIC + 1)

    @classmethod
    def learn_basis(cls, options: CallOptions, context: LearningContext) -> dict[str, Any]:
        """Choose the knots."""
        return {"knots": _choose_knots(options, context, CUBIC, min_df=1)}

    @property
    def basis_size(self) -> int:
        """One more than the number of interior knots."""
        return len(self.knots) - 1

    def build_basis_transform(self, b_splines: PiecewisePolynomials) -> FloatArray:
        """Span the null space of the two boundary constraints by a QR decomposition, as R does."""
        weights = super().build_basis_transform(b_splines)
        curvature = compute_boundary_curvature(b_splines.combine_functions(weights))
        return np.asarray(weights @ np.linalg.qr(curvature, "complete").Q[:, 2:])

    def evaluate_basis(self, x: FloatArray) -> list[FloatArray]:
        """Evaluate the piecewise polynomials, and their tangents beyond the boundary knots."""
        clipped = np.clip(x, self.knots[0], self.knots[-1])
        values = self.functions(clipped)
        outside = np.flatnonzero(clipped != x)
        if len(outside):
            values[:, outside] += self.functions.differentiate(1)(clipped[outside]) * (x - clipped)[outside]
        return list(values)


def compute_boundary_curvature(splines: PiecewisePolynomials) -> FloatArray:
    """Return each cubic spline's second derivative at the lower and the upper boundary, as two columns."""
    curvature = splines.differentiate(2)(splines.breakpoints[[0, -1]])
    # Only three are curved at the upper boundary. Rounding error in a fourth would flip the signs of a QR.
    curvature[:-3, 1] = 0.0
    return curvature


def _choose_knots(
    options: CallOptions, context: LearningContext, degree: int, min_df: int
) -> tuple[float, ...]:
    """Return the given knots, or df - min_df interior knots at quantiles, with the two boundaries."""
    bounds = context.summary.ranges[context.key]
    boundaries = options.get_increasing_numbers("boundary_knots") or (bounds.low, bounds.high)
    given = options.get_increasing_numbers("knots")
    df = options.get_integer("df", min_df, MAX_DF, min_df)
    if len(boundaries) != 2:
        raise options.build_error("boundary_knots must be two numbers")
    low, high = boundaries
    if given is not None:
        if "df" in options.nodes or (given and not low < given[0] <= given[-1] < high):
            raise options.build_error(f"give either df, or knots that lie between {low:g} and {high:g}")
        return (low, *given, high)
    probabilities = np.linspace(0, 1, df - min_df + 2)[1:-1]
    knots = compute_quantiles(context.summary, context.key, probabilities, (low, high))[2]
    interior = knots[(knots > low) & (knots < high)]
    first = interior.min(initial=high)
    last = interior.max(initial=low)
    knots = np.clip(
        knots, min(first, low + (first - low) * BOUNDARY_SHIFT), high - (high - last) * BOUNDARY_SHIFT
    )
    if np.unique(knots, return_counts=True)[1].max(initial=0) > degree:
        raise create_too_few_values_error(context, "Lower df, or give the knots")
    return (low, *knots.tolist(), high)
