"""`poly()`: orthogonal polynomials as in R, or raw powers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError
from ratewright.design.data_summary import sum_over_values
from ratewright.design.terms.base import LearningContext
from ratewright.design.terms.numeric import MIN_SCALE, Curve, create_too_few_values_error
from ratewright.formula.calls import CallOptions

MAX_DEGREE = 20


@dataclass(frozen=True, kw_only=True)
class Polynomial(Curve):
    """Polynomials that are orthonormal on the training data, or raw powers if `norms` is empty.

    With p[0] = 1, p[j + 1] = (x - centers[j]) p[j] - norms[j] / norms[j - 1] p[j - 1], where norms[j] is the
    sum of p[j]^2. The Stieltjes procedure learns the coefficients (Forsythe, 1957).
    """

    centers: tuple[float, ...]
    norms: tuple[float, ...]

    parameters: ClassVar = "x degree? raw?"
    saved_keys: ClassVar = Curve.saved_keys | {"basis.centres": "centers", "basis.norms": "norms"}

    @classmethod
    def learn_basis(cls, options: CallOptions, context: LearningContext) -> dict[str, Any]:
        """Compute the recurrence's coefficients, in one pass for each degree."""
        degree = options.get_integer("degree", 1, MAX_DEGREE, 1)
        values = context.summary.value_counts[context.key].values
        if values is not None and len(values) <= degree:
            raise create_too_few_values_error(
                context, f"Use a degree below {len(values)}, or C({context.key})"
            )
        if options.get_literal("raw", bool, "TRUE or FALSE"):
            return {"centers": (0.0,) * degree, "norms": ()}
        centers: list[float] = []
        norms: list[float] = []

        def sum_moments(x: FloatArray, row_counts: FloatArray, _: FloatArray) -> FloatArray:
            squares = row_counts * _evaluate_recurrence(x, centers, norms)[-1] ** 2
            return np.array([squares.sum(), (squares * x).sum()])

        for _ in range(degree + 1):
            norm, moment = sum_over_values(context.summary, context.key, sum_moments).tolist()
            if not MIN_SCALE < norm < np.inf:
                raise DataError(f"{context.key} is too large or small for {context.label}. Rescale it.")
            centers = [*centers, moment / norm]
            norms = [*norms, norm]
        return {"centers": tuple(centers[:-1]), "norms": tuple(norms)}

    def find_invalid_state(self) -> str | None:
        """Check the degree and the norms."""
        has_sizes = 0 < self.basis_size <= MAX_DEGREE and len(self.norms) in (0, self.basis_size + 1)
        is_valid = has_sizes and all(norm > 0 for norm in self.norms)
        return super().find_invalid_state() if is_valid else "polynomials"

    @property
    def basis_size(self) -> int:
        """The degree."""
        return len(self.centers)

    def evaluate_basis(self, x: FloatArray) -> list[FloatArray]:
        """Evaluate the polynomials from degree 1."""
        if not self.norms:
            return [x ** (power + 1) for power in range(self.basis_size)]
        polynomials = _evaluate_recurrence(x, self.centers, self.norms)[1:]
        return [values / np.sqrt(norm) for values, norm in zip(polynomials, self.norms[1:], strict=True)]


def _evaluate_recurrence(x: FloatArray, centers: Sequence[float], norms: Sequence[float]) -> list[FloatArray]:
    polynomials: list[FloatArray] = [np.ones(len(x))]
    for degree, center in enumerate(centers):
        previous = norms[degree] / norms[degree - 1] * polynomials[-2] if degree else 0.0
        polynomials.append((x - center) * polynomials[-1] - previous)
    return polynomials
