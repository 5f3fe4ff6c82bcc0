"""A tariff's rating variables, and which of the models' variables read each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import ColumnKind, is_number
from ratewright.core.errors import DataError
from ratewright.core.levels import UNSEEN
from ratewright.core.rounding import find_round_number
from ratewright.design.comparisons import resolve_comparisons
from ratewright.design.terms.base import Term, select_factors
from ratewright.formula.calls import strip_parentheses
from ratewright.formula.conversions import parse_conversion
from ratewright.formula.syntax import (
    Chain,
    Constant,
    Name,
    Node,
    Unary,
    list_column_names,
    unparse,
    walk_nodes,
)
from ratewright.rating.axes import AxisValues, Bands, Levels
from ratewright.rating.plan import VALUE_COLUMNS

if TYPE_CHECKING:  # These import numba, which rating a saved tariff must not load.
    from ratewright.design.terms.factor import Factor
    from ratewright.model.model import Model

# A curve's base lies within the distance from the mean to the nearer end of its range, divided by this.
BASE_ROUNDING_DIVISOR = 10


@dataclass(frozen=True)
class NumericSummary:
    """The range of a number, and the sums that give its exposure-weighted mean. Instances add up."""

    low: float
    high: float
    is_integer: bool
    weighted_sum: float
    exposure: float

    @staticmethod
    def from_values(x: FloatArray, exposure: FloatArray) -> "NumericSummary | None":
        """Summarise the finite values, if there are any."""
        if not (is_finite := np.isfinite(x)).all():
            x = x[is_finite]
            exposure = exposure[is_finite]
        if not len(x):
            return None
        is_integer = bool((x == np.round(x)).all())
        return NumericSummary(
            float(x.min()), float(x.max()), is_integer, float(x @ exposure), float(exposure.sum())
        )

    def __add__(self, other: "NumericSummary") -> "NumericSummary":
        return NumericSummary(
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_integer and other.is_integer,
            self.weighted_sum + other.weighted_sum,
            self.exposure + other.exposure,
        )

    def round_number(self, center: float, radius: float) -> float:
        """Return a round number within `radius` of `center`, which is an integer if the values are."""
        number = find_round_number(center - radius, center + radius)
        return float(round(number)) if self.is_integer else number

    @property
    def base(self) -> float:
        """A round number near the mean."""
        mean = min(max(self.weighted_sum / self.exposure, self.low), self.high) if self.exposure else self.low
        return self.round_number(mean, min(mean - self.low, self.high - mean) / BASE_ROUNDING_DIVISOR)


@dataclass(frozen=True)
class RatingVariable:
    """A variable of the tariff, with the models' variables that read it.

    `form` is "levels", "bands" or "curve". Only a curve has a `summary`.
    """

    name: str
    input: Node
    form: str
    variables: tuple[Term, ...]
    summary: NumericSummary | None = None

    @property
    def factors(self) -> "list[Factor]":
        """The variables that have levels."""
        return select_factors(self.variables)

    @property
    def kind(self) -> ColumnKind:
        """The type of the input, which is a number if any model reads it as one."""
        kinds = [_simplify_kind(factor.kind) for factor in self.factors if factor.edges is None]
        return "number" if "number" in kinds or not kinds else kinds[0]

    @cached_property
    def base(self) -> AxisValues:
        """A priced value, in the first model's base level if possible, or a value near a curve's mean."""
        if self.summary:
            return AxisValues(np.array([self.summary.base]), "number")
        values = self.build_axis(self.factors).values
        is_priced = self._find_priced_values(values)
        is_base = is_priced & (self.factors[0].encode(values, self.kind) == self.factors[0].base)
        return AxisValues(values[[np.argmax(is_base if is_base.any() else is_priced)]], self.kind)

    def build_axis(self, factors: "Sequence[Factor]") -> Levels | Bands:
        """Return the bands at all the edges of `factors`, or the levels that every model has a price for."""
        missing_count = sum(factor.missing_index != UNSEEN for factor in self.factors)
        has_missing_cell = missing_count == len(self.variables)
        if self.form == "bands":
            edges = sorted({edge for factor in factors for edge in factor.edges or ()})
            return Bands(self.name, self.input, tuple(edges), has_missing_cell)
        unbanded = [factor for factor in self.factors if factor.edges is None]
        same_kind = [factor for factor in unbanded if _simplify_kind(factor.kind) == self.kind]
        labels = tuple(dict.fromkeys(label for factor in same_kind for label in factor.level_indices))
        if self.kind == "number":  # group() and fixed() can name a level that is not a number.
            labels = tuple(sorted(filter(is_number, labels), key=float))
        axis = Levels(self.name, self.input, self.kind, labels)
        if not (priced_labels := tuple(compress(labels, self._find_priced_values(axis.values)))):
            raise DataError(f"The models share no level of {self.name}. Fit them to the same portfolio.")
        return replace(axis, levels=priced_labels, has_missing_cell=has_missing_cell)

    def _find_priced_values(self, values: NDArray[Any]) -> BoolArray:
        kind = self.kind
        return np.asarray(np.all([factor.encode(values, kind) != UNSEEN for factor in self.factors], axis=0))


def resolve_variable(model: "Model", variable: Term) -> Term:
    """Return `variable` with its comparisons' types in its input, because a tariff stores only that."""
    resolved = resolve_comparisons(variable.input, model.column_types)
    return variable if resolved == variable.input else replace(variable, input=resolved)


def find_rating_variables(models: Sequence["Model"], has_rows: bool) -> list[RatingVariable]:
    """Group the models' variables by input and form.

    A continuous function of one column is a curve of that column, if there are rows to give its range.
    """
    groups: dict[tuple[Node, str], list[Term]] = {}
    written_inputs: dict[Node, Node] = {}
    pairs = [(model, term) for model in models for term in model.design.variables.values()]
    for model, written in pairs:
        variable = resolve_variable(model, written)
        node = strip_parentheses(variable.input)
        written_inputs.setdefault(node, strip_parentheses(written.input))
        columns = list_column_names(node)
        if variable.tariff_form == "curve" and has_rows and len(columns) == 1 and _is_continuous(node):
            node = Name(columns[0])
        groups.setdefault((node, variable.tariff_form), []).append(variable)
    for node, form in list(groups):
        # Where only some numbers have a price, bands and curves need only be evaluated at those.
        factors = select_factors(groups.get((node, "levels"), []))
        if form != "levels" and any(factor.kind == "number" for factor in factors):
            groups[node, "levels"] += groups.pop((node, form))
    rating_variables: dict[str, RatingVariable] = {}
    for (node, form), variables in groups.items():
        name = node.name if isinstance(node, Name) else unparse(written_inputs[node])
        while name in rating_variables or name in VALUE_COLUMNS:
            name = f"{name} ({form})"
        rating_variables[name] = RatingVariable(name, node, form, tuple(variables))
    return list(rating_variables.values())


def infer_column_kinds(
    variables: Sequence[RatingVariable], observed_kinds: Mapping[str, ColumnKind]
) -> dict[str, ColumnKind]:
    """Return each input column's type: its factor's, else as observed in rows, else as expressions imply."""
    nodes = [node for variable in variables for node in walk_nodes(variable.input)]
    kinds: dict[str, ColumnKind] = {
        name: "number" for variable in variables for name in list_column_names(variable.input)
    }
    for chain in (node for node in nodes if isinstance(node, Chain)):
        match strip_parentheses(chain.first), strip_parentheses(chain.rest[0][1]):
            case (Name(name), Constant(value)) | (Constant(value), Name(name)) if type(value) is not float:
                kinds[name] = "text" if isinstance(value, str) else "boolean"
    kinds |= {name: _simplify_kind(kind) for name, kind in observed_kinds.items() if name in kinds}
    conversions = filter(None, map(parse_conversion, nodes))
    for conversion, operand in sorted(conversions, key=lambda pair: pair[0].column_kind == "text"):
        kinds |= dict.fromkeys(list_column_names(operand), conversion.column_kind)
    return kinds | {
        variable.input.name: variable.kind
        for variable in variables
        if variable.form == "levels" and isinstance(variable.input, Name)
    }


def _simplify_kind(kind: ColumnKind) -> ColumnKind:
    return "text" if kind in ("category", "ordered") else kind


def _is_continuous(expression: Node) -> bool:
    """Return whether an expression has no jumps or poles, so that linear interpolation can follow it."""
    nodes = list(walk_nodes(expression))
    operations = [operation for node in nodes if isinstance(node, Chain) for operation in node.rest]
    return not any(isinstance(node, Unary) and node.operator == "!" for node in nodes) and all(
        operator in ("+", "-", "*") or (operator in ("/", "^") and isinstance(operand, Constant))
        for operator, operand in operations
    )
