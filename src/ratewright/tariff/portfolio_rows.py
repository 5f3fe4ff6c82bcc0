"""The rows on which a tariff is built and checked, and the ranges of its numeric variables on them."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from ratewright.core.columns import ColumnBatch, ColumnKind, DictionaryColumn
from ratewright.core.errors import DataError
from ratewright.core.row_errors import NO_ROW_ERRORS
from ratewright.design.terms.base import select_numerics
from ratewright.execution.datasets import ChunkedDataset, merge_aggregates
from ratewright.formula.calls import strip_parentheses
from ratewright.io.data_source import DataSource
from ratewright.rating.axes import Curve, evaluate_axes, get_input_columns
from ratewright.tariff.units import read_fitted_rows
from ratewright.tariff.variables import NumericSummary, RatingVariable, infer_column_kinds
from ratewright.tariff.weights import PortfolioWeights, find_invalid_amounts

if TYPE_CHECKING:
    from ratewright.model.model import Model


def open_portfolio_rows(
    models: Sequence["Model"],
    portfolio: DataSource | None,
    columns: Collection[str],
    weights: PortfolioWeights,
) -> list[ChunkedDataset[ColumnBatch]]:
    """Return `portfolio` or else each model's rows, with those of `columns` and the weights that they have.

    The rows of the model that covers the whole portfolio come first.
    """
    if portfolio is not None:
        if absent := [name for name in weights.columns if not portfolio.find_optional_column(name)]:
            raise DataError(f"data= has no column {absent[0]!r}, which weights the models' rows. Add it.")
        return [portfolio.read_batches([*columns, *weights.columns])]

    def rank_as_portfolio(model: "Model") -> tuple[bool, bool, int]:
        has_other_units = model.roles.denominator_column != weights.exposure
        return has_other_units, not model.family.reaches_bounds, -model.n_obs

    return [
        read_fitted_rows(model, list(filter(model.source.find_optional_column, [*columns, *weights.columns])))
        for model in sorted(models, key=rank_as_portfolio)
        if model.source
    ]


def select_available_weights(weights: PortfolioWeights, batch: ColumnBatch) -> PortfolioWeights:
    """Return `weights`, or unit weights for rows that lack them, as a file of claims does."""
    return weights if set(weights.columns) <= batch.columns.keys() else PortfolioWeights(None, None)


def summarize_variables(
    variables: Sequence[RatingVariable],
    datasets: Sequence[ChunkedDataset[ColumnBatch]],
    weights: PortfolioWeights,
) -> tuple[list[RatingVariable], dict[str, ColumnKind]]:
    """Return the variables with the range and mean of each curve, and the kind of each column."""
    curves = [Curve(variable.name, variable.input, ()) for variable in variables if variable.form == "curve"]

    def summarize_batch(batch: ColumnBatch) -> tuple[Any, ...]:
        available = select_available_weights(weights, batch)
        exposure, _ = available.read_weights(batch)
        readable = (curve for curve in curves if get_input_columns([curve]) <= batch.columns.keys())
        summaries = {
            name: NumericSummary.from_values(axis_values.row_values, exposure)
            for name, axis_values in evaluate_axes(readable, batch).items()
        }
        kinds = [
            (name, column.kind)
            for name, column in batch.columns.items()
            if isinstance(column, DictionaryColumn)
        ]
        return find_invalid_amounts(available, batch), summaries, dict.fromkeys(kinds, 1)

    initial: Any = NO_ROW_ERRORS, {}, {}
    errors, summaries, kind_counts = reduce(
        merge_aggregates, (rows.sum_chunks(summarize_batch) for rows in datasets), initial
    )
    errors.raise_errors()
    summarized = [
        replace(variable, summary=summaries.get(variable.name) or _summarize_fitted_range(variable))
        if variable.form == "curve"
        else variable
        for variable in variables
    ]
    return summarized, infer_column_kinds(variables, dict(kind_counts.keys()))


def _summarize_fitted_range(variable: RatingVariable) -> NumericSummary:
    """Return the range that the models recorded, with its midpoint as the mean."""
    if any(strip_parentheses(term.input) != variable.input for term in variable.variables):
        raise DataError(f"The rows have no values of {variable.name}. Pass the portfolio as data=.")
    summaries = (
        NumericSummary(term.low, term.high, False, term.low + term.high, 2)
        for term in select_numerics(variable.variables)
    )
    return reduce(operator.add, summaries)
