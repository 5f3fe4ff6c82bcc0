"""Checks that tables can represent a product of models, and that they agree with it on its rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError
from ratewright.core.phrases import format_list
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.syntax import unparse
from ratewright.rating.axes import AxisValues, evaluate_axes, find_missing_rows
from ratewright.rating.plan import RatingPlan
from ratewright.rating.pricing import UnpricedRows, price_batch
from ratewright.tariff.components import build_term_functions
from ratewright.tariff.portfolio_rows import select_available_weights
from ratewright.tariff.response_totals import get_response_units
from ratewright.tariff.variables import RatingVariable
from ratewright.tariff.weights import PortfolioWeights

if TYPE_CHECKING:
    from ratewright.model.model import Model


# The combinations of cells that are drawn to find an undetermined price, and the points on each curve.
_DRAW_COUNT = 20_000
_CURVE_POINT_COUNT = 50
# A product with the aliased direction below this is rounding error.
_ALIASING_TOLERANCE = 1e-9


def check_tabular(models: Sequence["Model"]) -> None:
    """Refuse models whose product is not a base rate times tables."""
    if not models or not all(hasattr(model, "result") for model in models):
        raise OptionError("Give one or more fitted models, as in Tariff.from_models(frequency, severity).")
    for model in models:
        name = f"The model of {unparse(get_response_units(model).response)}"
        if model.link.name != "log":
            raise OptionError(
                f'{name} has the {model.link} link, but tables multiply. Refit it with link="log".'
            )
        if offsets := model.roles.other_offsets:
            raise OptionError(
                f"{name} has the offset {offsets[0]}, which a table cannot hold. If it is the log of "
                'exposure, use exposure=. If it is a known effect, write it as fixed(x, {"a": 1.1}).'
            )
        if model.estimates.separation_directions:
            limits = model.relativities().filter(pl.col("estimate").is_infinite())
            levels = format_list(
                [f"{term} = {level}" for term, level in limits.select("term", "level").rows()], 5
            )
            raise DataError(
                f"{name} has a relativity of zero or infinity at {levels or 'some levels'}, as happens where "
                "there are no claims. Merge levels with group() or lump(), or use credibility(), and refit."
            )


def check_prices_are_determined(model: "Model", variables: Sequence[RatingVariable]) -> None:
    """Refuse aliased terms that leave a combination of cells undetermined, because tables would price it."""
    estimates = model.estimates
    if estimates.null_vector is None:
        return
    generator = np.random.default_rng(0)
    draws = {}
    for variable in variables:
        summary = variable.summary
        values = (
            np.linspace(summary.low, summary.high, _CURVE_POINT_COUNT)
            if summary
            else variable.build_axis(variable.factors).values
        )
        draws[variable.name] = AxisValues(
            values, variable.kind, generator.integers(len(values), size=_DRAW_COUNT)
        )
    terms = [
        replace(term, beta=estimates.null_vector)
        for term in build_term_functions(model, variables)
        if term.term
    ]
    products = sum(
        np.where(term.find_unpriced(draws, _DRAW_COUNT), np.nan, term(draws, _DRAW_COUNT)) for term in terms
    )
    if np.any(np.abs(products + model.design.has_intercept * estimates.null_vector[0]) > _ALIASING_TOLERANCE):
        aliased = format_list(
            list(dict.fromkeys(model.design.column_terms[column] for column in estimates.aliased))
        )
        raise DataError(
            f"The model cannot tell {aliased} from its other terms, so tables would give arbitrary prices to "
            "combinations that its rows do not have. Remove the redundant term, and refit."
        )


def compare_with_models(
    plan: RatingPlan,
    datasets: Sequence[ChunkedDataset[ColumnBatch]],
    predict_rate: Callable[[ColumnBatch], FloatArray],
) -> RatingPlan:
    """Return the plan with its largest relative error against `predict_rate`, and its exposure by cell.

    The exposure is that of the first dataset that has every column.
    """
    weights = PortfolioWeights(plan.exposure, plan.frequency_weights)

    def compare_batch(batch: ColumnBatch) -> tuple[Any, ...]:
        if not plan.columns.keys() <= batch.columns.keys():
            return UnpricedRows(), [], 0, {}
        # Another model of the peril dropped the rows with missing values, so they need no price.
        is_incomplete = find_missing_rows(
            (axis for axis in plan.list_axes() if not axis.has_missing_cell), batch
        )
        batch = batch[~is_incomplete] if is_incomplete.any() else batch
        rates, unpriced = price_batch(plan, batch)
        values_by_axis = evaluate_axes(plan.list_axes(), batch)
        row_weights = select_available_weights(weights, batch).read_weights(batch)
        cell_totals = {
            name: np.array([table.sum_by_cell(values_by_axis, values) for values in row_weights])
            for name, table in plan.tables.items()
        }
        return unpriced, [np.abs(rates / predict_rate(batch) - 1).max(initial=0)], len(batch), cell_totals

    unpriced, errors, row_counts, cell_totals = zip(
        *(rows.sum_chunks(compare_batch) for rows in datasets), strict=True
    )
    for dataset_unpriced in unpriced:
        dataset_unpriced.raise_errors(
            "One of the models has no data there, as a severity model has none for a level without claims. "
            "Merge levels with group() or lump(), or use credibility(), and refit."
        )
    if not any(row_counts):
        return plan
    tables = {
        name: replace(plan.tables[name], exposure=exposure, policy_counts=policy_counts)
        for name, (exposure, policy_counts) in next(compress(cell_totals, row_counts)).items()
    }
    worst_error = float(np.nan_to_num(np.max(np.concatenate(errors)), nan=math.inf, posinf=math.inf))
    return replace(plan.with_tables(tables), worst_error=worst_error, rows_checked=max(row_counts))
