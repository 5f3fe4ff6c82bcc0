"""The terms of a number: `Linear`, which is a slope, and `Curve`, the base class of basis expansions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnKind
from ratewright.core.errors import DataError
from ratewright.core.rounding import compute_round_ticks
from ratewright.design.data_summary import compute_quantiles
from ratewright.design.model_frame import MAX_MAGNITUDE, Input
from ratewright.design.sparse_rows import SparseRows
from ratewright.design.terms.base import MAX_LOOKUP_ROWS, Coding, LearningContext, Term, TermCall
from ratewright.formula.calls import CallOptions

CURVE_TABLE_POINTS = 12
# The reciprocal of a smaller scale overflows.
MIN_SCALE = 1e-300


@dataclass(frozen=True, kw_only=True)
class Numeric(Term):
    """Columns that are functions of one number, which ranged from `low` to `high` in the training data."""

    low: float
    high: float

    saved_keys: ClassVar = {key: key for key in ("label", "input", "low", "high", "base", "monotone")}

    @property
    @abstractmethod
    def basis_size(self) -> int:
        """The number of basis functions, none of which is constant."""

    @abstractmethod
    def evaluate_basis(self, x: FloatArray) -> list[FloatArray]:
        """Return each basis function's values at `x`."""

    def compute_columns(self, x: FloatArray, coding: Coding) -> list[FloatArray]:
        """Return the design columns at `x`. The full coding begins with a constant."""
        columns = self.evaluate_basis(x)
        return [np.ones(len(x)), *columns] if coding == "full" else columns

    def find_invalid_state(self) -> str | None:
        """Check the range."""
        return None if -MAX_MAGNITUDE < self.low <= self.high < MAX_MAGNITUDE else "ranges"

    @property
    def prediction_input(self) -> Input:
        """The number, dictionary-encoded if that saves evaluations of a basis."""
        return Input(self.input, MAX_LOOKUP_ROWS if self.is_curve else 0, must_be_numeric=True)

    def encode(self, values: NDArray[Any], kind: ColumnKind = "number") -> FloatArray:
        """Return `values`, which are their own points."""
        return values

    def count_columns(self, coding: Coding) -> int:
        """Count the basis functions, and the full coding's constant."""
        return self.basis_size + 1 if coding == "full" else self.basis_size

    def list_column_names(self, coding: Coding) -> list[str]:
        """Append an index from 1 if there are several columns, as R does."""
        count = self.count_columns(coding)
        return [self.label] if count == 1 else [f"{self.label}{index + 1}" for index in range(count)]

    def build_rows(self, points: FloatArray, coding: Coding) -> SparseRows:
        """Return dense rows."""
        return SparseRows.from_dense(np.column_stack(self.compute_columns(points, coding)))

    def build_grid(self, point_count: int) -> FloatArray:
        """Space the points evenly over the training range."""
        return np.linspace(self.low, self.high, point_count)

    def decode(self, point: float) -> float:
        """Return the number."""
        return float(point)


@dataclass(frozen=True, kw_only=True)
class Linear(Numeric):
    """A slope: a numeric column or expression that is in no term function."""

    basis_size: ClassVar = 1

    @classmethod
    def get_training_input(cls, call: TermCall) -> Input:
        """Read the expression as it is, because text makes it a factor."""
        return Input(call.options.nodes["x"])

    @classmethod
    def learn(cls, call: TermCall, context: LearningContext) -> Term:
        """Record the range."""
        bounds = context.summary.ranges[context.key]
        return cls(label=context.label, input=call.options.nodes["x"], low=bounds.low, high=bounds.high)

    def evaluate_basis(self, x: FloatArray) -> list[FloatArray]:
        """Return `x` without copying it."""
        return [x]

    @property
    def table_points(self) -> FloatArray:
        """One unit."""
        return np.ones(1)

    @property
    def table_labels(self) -> list[str]:
        """The label of one unit."""
        return ["per unit"]

    @property
    def grid_origin(self) -> float:
        """Zero if that is in the training range, and otherwise the minimum."""
        return 0.0 if self.low <= 0 <= self.high else self.low


@dataclass(frozen=True, kw_only=True)
class Curve(Numeric):
    """A basis expansion, whose `base` is the training median.

    A subclass declares `parameters` and `saved_keys`, and implements `learn_basis`, `basis_size` and
    `evaluate_basis`. Its fields must not reuse the names `low`, `high` and `base`. Overriding `table_points`
    shows points of its choice, such as knots, in `Model.relativities`.
    """

    is_curve: ClassVar = True

    @classmethod
    @abstractmethod
    def learn_basis(cls, options: CallOptions, context: LearningContext) -> dict[str, Any]:
        """Return the values of the subclass's fields."""

    @classmethod
    def get_training_input(cls, call: TermCall) -> Input:
        """Read the number x."""
        return Input(call.options.nodes["x"], MAX_LOOKUP_ROWS, must_be_numeric=True)

    @classmethod
    def learn(cls, call: TermCall, context: LearningContext) -> Term:
        """Record the range and the median, and learn the basis."""
        bounds = context.summary.ranges[context.key]
        if bounds.low == bounds.high:
            raise DataError(
                f"{context.key} has the one value {bounds.low:g}, so {context.label} is constant. "
                "Remove the term."
            )
        return cls(
            label=context.label,
            input=call.options.nodes["x"],
            low=bounds.low,
            high=bounds.high,
            base=float(compute_quantiles(context.summary, context.key, np.array([0.5]))[0, 0]),
            strength=call.options.get_strength(),
            monotone=call.options.get_monotone_sign(),
            **cls.learn_basis(call.options, context),
        )

    def find_invalid_state(self) -> str | None:
        """Check that the range has a width and contains the median."""
        is_valid = self.high - self.low > MIN_SCALE and self.low <= self.base <= self.high
        return super().find_invalid_state() if is_valid else "ranges"

    @property
    def table_points(self) -> FloatArray:
        """The ends of the range, the median, and round numbers between them."""
        ticks = compute_round_ticks(self.low, self.high, CURVE_TABLE_POINTS)
        return np.unique([self.low, *ticks, self.base, self.high])

    @property
    def table_labels(self) -> list[str]:
        """The points, to six significant digits."""
        return [f"{x:.6g}" for x in self.table_points]


def create_too_few_values_error(context: LearningContext, remedy: str) -> DataError:
    """Return the error for a basis with more functions than its input has distinct values."""
    return DataError(f"{context.key} has too few distinct values for {context.label}. {remedy}.")
