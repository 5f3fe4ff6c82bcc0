"""Totals of a model's response, and the evidence for whether it is a total or an average."""

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch, convert_to_floats
from ratewright.core.errors import DataError
from ratewright.design.comparisons import resolve_comparisons
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.calls import bind_arguments, strip_parentheses
from ratewright.formula.evaluation import evaluate_expression
from ratewright.formula.syntax import Call, Chain, Name, Node, Unary, list_column_names
from ratewright.io.data_source import DataSource
from ratewright.tariff.weights import read_amounts

if TYPE_CHECKING:
    from ratewright.model.model import Model

ResponseForm = Literal["total", "average"]

# A likelihood ratio of 1,000 between the two forms is conclusive.
CONCLUSIVE_LOG_RATIO = math.log(1_000)
# An average that was rounded to cents, times its weight, still matches its total within this share.
COLUMN_MATCH_TOLERANCE = 5e-3
# A cap shows as a tie among this many of the largest amounts.
LARGEST_AMOUNT_COUNT = 50
# Bounds on the rounding error of a product or a quotient of stored amounts.
_RELATIVE_ROUNDING = 1e-12
_ABSOLUTE_ROUNDING = 1e-9
# A count that was stored as a rounded rate, times its exposure, is this close to an integer.
_COUNT_ROUNDING = 0.01
# Words in a column's name, which is split at underscores, digits and changes of case.
_AVERAGE_WORD = re.compile(
    r"(avg|average).*|mean|sev|severity|freq|frequency|rate|ratio|pure|burn|burning|per"
)
_CAPPED_WORD = re.compile(r"cap|capped.*|truncated|winsor.*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True)
class ResponseUnits:
    """What a model's response measures, and per unit of what.

    Attributes
    ----------
    response : Node
        The response expression.
    denominator : str or None
        The column that a prediction is per unit of. None means per row.
    is_average : bool
        Whether the model treats the response as already divided by `denominator`.
    """

    response: Node
    denominator: str | None
    is_average: bool
    frequency_weights: str | None
    allows_zero: bool

    @property
    def divisors(self) -> set[str]:
        """The columns that divide the response."""
        return find_divisors(self.response)

    @property
    def numerators(self) -> set[str]:
        """The response's other columns."""
        return set(list_column_names(self.response)) - self.divisors

    @property
    def has_cap(self) -> bool:
        """Whether the response calls `clip()`."""
        return remove_caps(self.response) != self.response

    @property
    def columns(self) -> list[str]:
        """The columns of the response, its denominator and its frequency weights."""
        return [*list_column_names(self.response), *filter(None, [self.denominator, self.frequency_weights])]

    def has_name_like(self, pattern: re.Pattern[str]) -> bool:
        """Return whether a word in the name of a numerator column matches `pattern`."""
        return any(
            pattern.fullmatch(word.lower()) for name in self.numerators for word in _WORD.findall(name)
        )


def get_response_units(model: "Model") -> ResponseUnits:
    """Return the units that the model's specification states."""
    roles = model.roles
    assert model.parsed_formula.response is not None
    # Successes are a total over their trials, as claims are a total over their exposure.
    total_over = roles.exposure_column or roles.trials
    return ResponseUnits(
        response=resolve_comparisons(model.parsed_formula.response, model.column_types),
        denominator=total_over or roles.weights,
        is_average=not total_over and bool(roles.weights),
        frequency_weights=roles.frequency_weights,
        allows_zero=model.family.reaches_bounds,
    )


def remove_caps(node: Node) -> Node:
    """Return the expression with each `clip(x, ...)` replaced by `x`."""
    match node:
        case Call("clip"):
            return Unary("(", remove_caps(bind_arguments(node)["x"]))
        case Call("I"):
            return Call("I", (remove_caps(bind_arguments(node)["x"]),))
        case Unary(operator, operand):
            return Unary(operator, remove_caps(operand))
        case Chain(first, rest):
            return Chain(remove_caps(first), tuple((sign, remove_caps(operand)) for sign, operand in rest))
    return node


def find_divisors(node: Node) -> set[str]:
    """Return the columns that divide the whole expression, caps aside."""
    node = strip_parentheses(remove_caps(node))
    if not (isinstance(node, Chain) and node.rest[0][0] in "*/"):
        return set()
    operands = [("*", node.first), *node.rest]
    return {
        name
        for sign, operand in operands
        for name in (list_column_names(operand) if sign == "/" else find_divisors(operand))
    }


@dataclass(frozen=True)
class ResponseTotals:
    """Sums over the rows with a valid response y and a positive denominator d. They add over chunks.

    Attributes
    ----------
    amount, uncapped_amount : float
        The modelled claims or cost, with and without the response's `clip()`.
    denominator : float
        The sum of d.
    moments : array of shape (2, 8)
        For rows with small and with large d: the row count and the sums of d, y and y^2; then, over rows with
        y above zero, the row count and the sums of log d, log y and (log y)^2.
    fractional_counts : array of shape (2, 2)
        For y and y * d, the number of rows that are not integers, and that are not multiples of 0.01.
    largest_amounts : array
        The largest uncapped amounts of single rows, in ascending order.
    """

    amount: float
    uncapped_amount: float
    denominator: float
    moments: FloatArray
    fractional_counts: FloatArray
    largest_amounts: FloatArray

    def __add__(self, other: "ResponseTotals") -> "ResponseTotals":
        names = vars(self).keys() - {"largest_amounts"}
        sums = {name: getattr(self, name) + getattr(other, name) for name in names}
        largest = np.sort(np.concatenate([self.largest_amounts, other.largest_amounts]))
        return ResponseTotals(**sums, largest_amounts=largest[-LARGEST_AMOUNT_COUNT:])


def evaluate_numbers(node: Node, batch: ColumnBatch) -> FloatArray:
    """Return the value of `node` on each row, or NaN if it is not numeric."""
    values = convert_to_floats(evaluate_expression(node, batch))
    return np.full(len(batch), np.nan) if values is None else values


def _count_fractional(values: FloatArray) -> list[int]:
    cents = 100 * values
    is_fractional_cent = (
        np.abs(cents - np.rint(cents)) > _RELATIVE_ROUNDING * np.abs(cents) + _ABSOLUTE_ROUNDING
    )
    return [
        int(np.count_nonzero(np.abs(values - np.rint(values)) > _COUNT_ROUNDING)),
        int(is_fractional_cent.sum()),
    ]


def _sum_chunk(units: ResponseUnits, mean_denominator: float, batch: ColumnBatch) -> ResponseTotals:
    y = evaluate_numbers(units.response, batch)
    d = read_amounts(units.denominator, batch)
    frequency_weights = read_amounts(units.frequency_weights, batch)
    is_valid = np.isfinite(y) & (d > 0) & (frequency_weights > 0) & ((y > 0) | units.allows_zero)
    uncapped = evaluate_numbers(remove_caps(units.response), batch)[is_valid]
    y = y[is_valid]
    d = d[is_valid]
    frequency_weights = frequency_weights[is_valid]
    multiplier = d if units.is_average else np.ones(len(d))
    is_positive = y > 0
    log_y = np.log(np.where(is_positive, y, 1))
    summands: list[Any] = [1, d, y, y**2, is_positive, is_positive * np.log(d), log_y, log_y**2]
    group = (d > mean_denominator).astype(np.intp)
    return ResponseTotals(
        amount=float(frequency_weights @ (y * multiplier)),
        uncapped_amount=float(frequency_weights @ (uncapped * multiplier)),
        denominator=float(frequency_weights @ d),
        moments=np.column_stack([np.bincount(group, frequency_weights * values, 2) for values in summands]),
        fractional_counts=np.array([_count_fractional(y), _count_fractional(y * d)], float),
        largest_amounts=np.sort((uncapped * multiplier)[is_positive])[-LARGEST_AMOUNT_COUNT:],
    )


def has_columns(source: DataSource | None, columns: list[str]) -> bool:
    """Return whether there is a `source`, and it has all of `columns`."""
    return source is not None and all(source.find_optional_column(name) for name in columns)


def sum_response(
    units: ResponseUnits, batches: ChunkedDataset[ColumnBatch], mean_denominator: float
) -> ResponseTotals:
    """Return the totals over `batches`. `mean_denominator` separates small from large denominators."""
    return batches.sum_chunks(partial(_sum_chunk, units, mean_denominator * (1 + _ABSOLUTE_ROUNDING)))


def infer_form_from_totals(totals: ResponseTotals, is_count_family: bool) -> ResponseForm | None:
    """Return the form that the response's decimals, or its trend with the denominator, establish."""
    (y_not_integer, y_not_cents), (product_not_integer, product_not_cents) = totals.fractional_counts
    if is_count_family and bool(y_not_integer) != bool(product_not_integer):
        return "average" if y_not_integer else "total"
    if y_not_cents and not product_not_cents:
        return "average"
    log_ratio = _compute_log_likelihood_ratio(totals.moments)
    if not abs(log_ratio) > CONCLUSIVE_LOG_RATIO:
        return None
    return "total" if log_ratio > 0 else "average"


def _compute_log_likelihood_ratio(moments: FloatArray) -> float:
    """Return the normal log-likelihood ratio of "total" to "average", or NaN if d does not vary.

    The statistic is the elasticity of y in d between rows with small and large d: 1 for a total and 0 for an
    average. Where most rows are zero, claims are seldom proportional to exposure, so only the positive rows
    are used. They hold about one claim each, and the elasticity there is 0 for a total and -1 for an average.
    """
    count, d, y, y_squared, positive_count, log_d, log_y, log_y_squared = moments.T
    if positive_count.sum() < count.sum() / 2:
        count = positive_count
        step = np.diff(log_d / count)[0]
        elasticity = 1 + np.diff(log_y / count)[0] / step
        squared_deviations = log_y_squared - log_y**2 / count
    else:
        step = np.diff(np.log(d / count))[0]
        elasticity = np.diff(np.log(y / count))[0] / step
        squared_deviations = y_squared * (count / y) ** 2 - count
    if count.min() < 2:
        return math.nan
    variance = (
        max(squared_deviations.sum(), _RELATIVE_ROUNDING) / (count.sum() - 2) * (1 / count).sum() / step**2
    )
    return float((elasticity - 0.5) / variance)


def read_first_chunk(source: DataSource, columns: list[str]) -> ColumnBatch | None:
    """Return the first rows of `columns` and of every other column, or None if one of those is unreadable."""
    try:
        return source.read_first_batch([*source.column_names, *columns])
    except DataError:  # An unused column can hold lists, for example.
        return None


def infer_form_from_columns(units: ResponseUnits, source: DataSource) -> ResponseForm | None:
    """Return the form that another column proves by holding y * d or y / d, in the first chunk of rows."""
    batch = read_first_chunk(source, units.columns)
    if batch is None:
        return None
    y = evaluate_numbers(units.response, batch)
    d = read_amounts(units.denominator, batch)
    is_informative = (y > 0) & np.isfinite(y) & (d > 0) & (np.abs(d - 1) > 2 * COLUMN_MATCH_TOLERANCE)
    candidates: dict[ResponseForm, FloatArray] = {"average": y * d, "total": y / d}
    if not is_informative.any():
        return None
    for form, expected in candidates.items():
        for name in batch.columns.keys() - set(units.columns):
            values = evaluate_numbers(Name(name), batch)[is_informative]
            if np.allclose(values, expected[is_informative], rtol=COLUMN_MATCH_TOLERANCE, atol=0):
                return form
    return None


def infer_form_from_name(units: ResponseUnits) -> ResponseForm | None:
    """Return "average" if the response's name says so, as `avg_cost` and `severity` do."""
    return "average" if units.has_name_like(_AVERAGE_WORD) else None


def is_capped_in_data(units: ResponseUnits, totals: ResponseTotals | None) -> bool:
    """Return whether the response's column was capped before the fit, by its name or by a tie at the top.

    Rows with several capped claims can lie above the tie, but are fewer than the rows in it.
    """
    if units.has_name_like(_CAPPED_WORD):
        return True
    if totals is None or len(totals.largest_amounts) < LARGEST_AMOUNT_COUNT:
        return False
    tie_counts = np.unique(totals.largest_amounts.astype(np.float32), return_counts=True)[1][::-1]
    counts_above = np.cumsum(tie_counts) - tie_counts
    return bool((tie_counts > np.maximum(2 * counts_above, 1)).any())
