"""Tabulating the product of a peril's models as a base rate and tables."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch, ColumnKind
from ratewright.core.errors import DataError
from ratewright.core.options import TabulationOptions
from ratewright.io.data_source import DataSource
from ratewright.rating.axes import Beyond, get_input_columns
from ratewright.rating.plan import Peril, RateTable, RatingPlan
from ratewright.tariff.components import (
    TermFunction,
    build_term_functions,
    compute_log_constant,
    decompose_terms,
)
from ratewright.tariff.curve_points import allocate_tolerance, choose_axes
from ratewright.tariff.margins import find_curve_limits
from ratewright.tariff.model_checks import check_prices_are_determined, compare_with_models
from ratewright.tariff.portfolio_rows import open_portfolio_rows, summarize_variables
from ratewright.tariff.variables import RatingVariable, find_rating_variables, infer_column_kinds
from ratewright.tariff.weights import PortfolioWeights

if TYPE_CHECKING:
    from ratewright.model.model import Model


# The widths of margin to try, as multiples of the full one. A large table has room only for a narrow one.
MARGINS = (1.0, 0.25)
# The share of the tolerance that the probes may use. The rest is for errors between them.
PROBED_TOLERANCE_SHARE = 0.95
# Probes can miss a sharp bend. If the rows show one, the allowance is divided by the next of these.
ALLOWANCE_DIVISORS = (1, 2, 4, 16)


@dataclass(frozen=True, kw_only=True)
class TabulationContext(TabulationOptions):
    """The user's options, with any `portfolio` that replaces the models' own rows."""

    portfolio: DataSource | None
    has_several_perils: bool
    # In a refit, the kinds of the columns that the tariff already reads.
    column_kinds: Mapping[str, ColumnKind] = field(default_factory=dict)


def describe_model(model: "Model") -> str:
    """Return the text by which a peril records one of its models."""
    return f"{model.formula} ({model.family.name})"


def tabulate_peril(
    name: str,
    models: Sequence["Model"],
    context: TabulationContext,
    weights: PortfolioWeights,
    fixed_tables: Sequence[RateTable] = (),
    offsets: Mapping[str, Callable[[ColumnBatch], FloatArray]] | None = None,
) -> RatingPlan:
    """Return the product of `models` as a plan of one peril, checked against the models' own predictions.

    In a refit, `fixed_tables` replace the terms of their inputs, and `offsets` computes the offset column
    through which the first model was fitted around them.
    """
    has_rows = context.portfolio is not None or any(model.source for model in models)
    fixed_axes = [axis for table in fixed_tables for axis in table.axes]
    fixed_inputs = {axis.input for axis in fixed_axes}
    fixed_kinds = {
        name: kind for name, kind in context.column_kinds.items() if name in get_input_columns(fixed_axes)
    }
    variables = [
        variable for variable in find_rating_variables(models, has_rows) if variable.input not in fixed_inputs
    ]
    datasets = open_portfolio_rows(
        models, context.portfolio, fixed_kinds | infer_column_kinds(variables, {}), weights
    )
    variables, column_kinds = summarize_variables(variables, datasets, weights)
    if not fixed_tables:
        for model in models:
            check_prices_are_determined(model, variables)
    predictors = [model.predictor for model in models]
    terms = [term for model in models for term in build_term_functions(model, variables)]
    constant = sum(map(compute_log_constant, models))
    base_rate = float(np.exp(constant + sum(term({}, 1)[0] for term in terms if term.term)))
    formulas = tuple(map(describe_model, models))
    prefix = f"{name}/" if context.has_several_perils else ""

    def predict_rate(batch: ColumnBatch) -> FloatArray:
        columns = batch.columns | {column: compute(batch) for column, compute in (offsets or {}).items()}
        rates = [predictor.predict_rate(replace(batch, columns=columns)) for predictor in predictors]
        return np.asarray(np.prod(rates, axis=0))

    for divisor in ALLOWANCE_DIVISORS:
        tables, probed_error = _build_widest_tables(variables, terms, context, divisor)
        named_tables = tuple(replace(table, name=prefix + table.name) for table in tables)
        plan = RatingPlan(
            (Peril(name, base_rate, base_rate, (*fixed_tables, *named_tables), formulas),),
            fixed_kinds | column_kinds,
            weights.exposure,
            tolerance=context.tolerance,
            worst_error=probed_error,
            frequency_weights=weights.frequency_weights,
            has_margin=context.beyond == "margin",
        )
        plan = compare_with_models(plan, datasets, predict_rate) if datasets else plan
        if plan.worst_error <= context.tolerance:
            return plan
    raise DataError(
        f"Tables come no closer to the models than {plan.worst_error:.3g}, and the tolerance is "
        f"{context.tolerance:g}. Raise it, or replace the sharpest curve with band()."
    )


def _build_widest_tables(
    variables: Sequence[RatingVariable],
    terms: Sequence[TermFunction],
    options: TabulationOptions,
    divisor: int,
) -> tuple[list[RateTable], float]:
    """Return the tables with the widest margin that fits, and the sum of their largest probed errors."""
    components = decompose_terms(terms)
    beyond: Beyond = "flat" if options.beyond == "flat" else "error"

    def build_tables(margin: float) -> tuple[list[RateTable], float]:
        limits = {
            variable.name: find_curve_limits(variable, terms, margin)
            for variable in variables
            if variable.summary
        }
        tolerance = PROBED_TOLERANCE_SHARE * options.tolerance
        allowance, integer_tables = allocate_tolerance(components, tolerance, beyond, limits)
        tables = []
        probed_error = 0.0
        for component in components:
            axes, error = choose_axes(
                component, allowance / divisor, beyond, limits, component.name in integer_tables
            )
            values = np.exp(component(axes).ravel())
            probed_error += error
            tables.append(
                RateTable(component.name, tuple(axes), values, values, np.full(len(values), np.nan))
            )
        return tables, probed_error

    if options.beyond == "margin":
        for margin in MARGINS:
            with suppress(DataError):  # A table is too large, or the models are undefined in a corner of it.
                return build_tables(margin)
    return build_tables(0.0)
