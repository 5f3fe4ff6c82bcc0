"""`s()`: a natural cubic spline with a penalty on its curvature, or a tensor product of two.

See Wood (2017), Generalized Additive Models: An Introduction with R, chapter 5.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.design.data_summary import compute_quantiles
from ratewright.design.piecewise import PiecewisePolynomials
from ratewright.design.terms.base import MAX_LOOKUP_ROWS, Coding, LearningContext, TermPenalty
from ratewright.design.terms.numeric import create_too_few_values_error
from ratewright.design.terms.spline import NaturalSpline, compute_boundary_curvature
from ratewright.formula.calls import CallOptions
from ratewright.formula.syntax import Call, Constant, Node, unparse

DEFAULT_KNOT_COUNT = 10
DEFAULT_MARGIN_KNOT_COUNT = 8.0
MAX_KNOT_COUNT = 100
# Gauss-Legendre quadrature with four nodes is exact for a product of two cubics.
QUADRATURE_NODE_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class Smooth(NaturalSpline):
    """The natural cubic splines that are zero at the first knot.

    Every basis function is increasing, so coefficients of one sign give a monotone curve.
    """

    parameters: ClassVar = "x y? k? monotone? by? strength?"
    penalty_name: ClassVar = "smooth"
    basis_name: ClassVar = "smooth"
    min_knots: ClassVar = 3

    @classmethod
    def split_call(cls, label: str, options: CallOptions) -> dict[str, Node]:
        """Split s(x, y, by=z) into a smooth of x, a smooth of y, and z."""
        keywords = {name: node for name, node in options.nodes.items() if name not in ("x", "y", "by")}
        margins = {label: options.nodes["x"]}
        if "y" in options.nodes:
            if "monotone" in keywords:
                raise options.build_error("a smooth of two variables cannot be monotone")
            margins = {f"{label}.{name}": options.nodes[name] for name in ("x", "y")}
            keywords.setdefault("k", Constant(DEFAULT_MARGIN_KNOT_COUNT))
        variables: dict[str, Node] = {
            name: Call(options.call.function, (x,), tuple(keywords.items())) for name, x in margins.items()
        }
        if by := options.nodes.get("by"):
            variables[unparse(by)] = by
        return variables

    @classmethod
    def learn_basis(cls, options: CallOptions, context: LearningContext) -> dict[str, Any]:
        """Spread the knots evenly through the distinct values, as mgcv does, or else through the rows."""
        knot_count = options.get_integer("k", cls.min_knots, MAX_KNOT_COUNT, DEFAULT_KNOT_COUNT)
        values = context.summary.value_counts[context.key].values
        if values is not None and len(values) < cls.min_knots:
            raise create_too_few_values_error(context, "Use it as a linear term")
        if values is not None and len(values) <= MAX_LOOKUP_ROWS:
            knots = np.quantile(values, np.linspace(0, 1, min(knot_count, len(values))))
        else:
            knots = np.unique(
                compute_quantiles(context.summary, context.key, np.linspace(0, 1, knot_count))[2]
            )
        if len(knots) < cls.min_knots:
            bounds = context.summary.ranges[context.key]
            knots = np.linspace(bounds.low, bounds.high, knot_count)
        return {"knots": tuple(knots.tolist())}

    def build_basis_transform(self, b_splines: PiecewisePolynomials) -> FloatArray:
        """Sum the B-splines from the right, which gives increasing functions, and make them natural."""
        weights = np.tri(b_splines.coefficients.shape[1])[:, 1:]
        curvature = compute_boundary_curvature(b_splines.combine_functions(weights))
        # Only the outer two functions are curved at each boundary. Combine them in the ratio that cancels it.
        weights[:, 1] -= weights[:, 0] * curvature[1, 0] / curvature[0, 0]
        weights[:, -2] -= weights[:, -1] * curvature[-2, 1] / curvature[-1, 1]
        return weights[:, 1:-1]

    def build_penalty(self, coding: Coding) -> TermPenalty:
        """Penalise the integral of the squared second derivative."""
        return TermPenalty(self._integrate_products(2, coding))

    def build_gram_matrix(self, coding: Coding) -> FloatArray:
        """Integrate the products of the columns."""
        return self._integrate_products(0, coding)

    def _integrate_products(self, order: int, coding: Coding) -> FloatArray:
        """Integrate the products of the columns' derivatives of this order, with x scaled to [0, 1]."""
        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
        widths = np.diff(self.knots)[:, None]
        scale = self.knots[-1] - self.knots[0]
        x = (np.array(self.knots[:-1])[:, None] + widths * (nodes + 1) / 2).ravel()
        constant = np.full(len(x), order == 0)
        values = np.vstack([constant, self.functions.differentiate(order)(x) * scale**order])
        integrals: FloatArray = values * (widths * weights / (2 * scale)).ravel() @ values.T
        return integrals if coding == "full" else integrals[1:, 1:]
