"""Refitting the other terms of a model around the tables that the user has set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import OptionError
from ratewright.core.phrases import format_list
from ratewright.io.data_source import DataSource
from ratewright.rating.axes import Beyond, Curve, evaluate_axes, get_input_columns
from ratewright.rating.plan import MAX_TABLES, Peril, RateTable, RatingPlan
from ratewright.tariff.components import TermFunction, build_term_functions
from ratewright.tariff.tabulation import TabulationContext, describe_model, tabulate_peril
from ratewright.tariff.variables import find_rating_variables
from ratewright.tariff.weights import PortfolioWeights, read_amounts

if TYPE_CHECKING:
    from ratewright.model.model import Model

# A smaller relative change prints as 0.00%.
MIN_LOGGED_CHANGE = 5e-5


@np.errstate(all="ignore")
def refit_plan(
    plan: RatingPlan, models: Mapping[str, Sequence["Model"]], portfolio: DataSource | None
) -> RatingPlan:
    """Return the plan with each peril's first model refitted around that peril's fixed tables."""
    if not any(table.is_fixed for table in plan.tables.values()):
        raise OptionError(
            "No table has been set, so there is nothing to refit around. Use with_relativities."
        )
    rule: Beyond = next((axis.beyond for axis in plan.list_axes() if isinstance(axis, Curve)), "error")
    context = TabulationContext(
        tolerance=plan.tolerance,
        beyond="margin" if plan.has_margin else rule,
        portfolio=portfolio,
        has_several_perils=len(plan.perils) > 1,
        column_kinds=plan.columns,
    )
    weights = PortfolioWeights(plan.exposure, plan.frequency_weights)
    perils = list(plan.perils)
    for index, peril in enumerate(perils):
        if not (fixed_tables := _find_fixed_tables(peril)):
            continue
        if not (peril.name in models and models[peril.name][0].source):
            raise OptionError(
                "A refit needs the models and their rows, which a saved tariff does not hold. Pass the "
                "models, loaded with rw.load(path, data)."
            )
        if sorted(map(describe_model, models[peril.name])) != sorted(peril.models):
            raise OptionError(
                f"The tariff was made from {format_list(peril.models)}. Pass those models, and no others."
            )
        perils[index], error = _refit_peril(peril, fixed_tables, models[peril.name], context, weights)
        entry = _describe_refit(plan.format_base_label(peril), peril, perils[index], list(fixed_tables))
        plan = replace(plan, worst_error=max(plan.worst_error, error)).with_log_entries(entry)
    return replace(plan, perils=tuple(perils))


def _describe_refit(base_label: str, before: Peril, after: Peril, fixed_names: list[str]) -> str:
    """Return the log entry: each table that moved, with its largest move, the largest first."""
    old_tables = {table.name: table for table in before.tables}
    table_changes = []
    for table in after.tables:
        changes = np.nan_to_num(table.relativities / table.evaluate_on_cells(old_tables.get(table.name)) - 1)
        cell = int(np.argmax(np.abs(changes)))
        if abs(changes[cell]) >= MIN_LOGGED_CHANGE:
            table_changes.append(
                (-abs(changes[cell]), f"{table.name} by up to {changes[cell]:+.2%} (at {table.labels[cell]})")
            )
    notes = [note for _, note in sorted(table_changes)]
    if abs(base_change := after.base_rate / before.base_rate - 1) >= MIN_LOGGED_CHANGE:
        notes.append(f"{base_label} by {base_change:+.2%}")
    moved = format_list(notes, MAX_TABLES) or "nothing"
    return f"Refitted around {format_list(fixed_names, MAX_TABLES)}, which moved {moved}"


def _find_fixed_tables(peril: Peril) -> dict[str, RateTable]:
    """Return the tables that were set, and all that share a column with them and so could offset them."""
    fixed_tables = {table.name: table for table in peril.tables if table.is_fixed}
    while True:
        columns = get_input_columns(axis for table in fixed_tables.values() for axis in table.axes)
        connected = {
            table.name: table
            for table in peril.tables
            if table.is_fixed or columns & get_input_columns(table.axes)
        }
        if len(connected) == len(fixed_tables):
            return connected
        fixed_tables = connected


def _refit_peril(
    peril: Peril,
    fixed_tables: Mapping[str, RateTable],
    models: Sequence["Model"],
    context: TabulationContext,
    weights: PortfolioWeights,
) -> tuple[Peril, float]:
    """Refit the first model with the fixed tables, less the later models' part in them, as an offset."""
    axes = [axis for table in fixed_tables.values() for axis in table.axes]
    inputs = {axis.input for axis in axes}
    variables = find_rating_variables(models, has_rows=True)

    def find_replaced_terms(model: "Model") -> list[TermFunction]:
        return [
            term
            for term in build_term_functions(model, variables)
            if any(variable.input in inputs for variable in term.rating_variables)
        ]

    later_terms = [term for model in models[1:] for term in find_replaced_terms(model)]
    first = models[0]
    name = f"the selected {format_list(list(fixed_tables))}"
    exposure_column = first.roles.denominator_column

    def compute_offset(batch: ColumnBatch) -> FloatArray:
        values_by_axis = evaluate_axes(axes, batch)
        selected = sum(np.log(table.look_up(values_by_axis)) for table in fixed_tables.values())
        return np.asarray(selected - sum(term(values_by_axis, len(batch)) for term in later_terms))

    def compute_fitting_offset(batch: ColumnBatch) -> FloatArray:
        # A row without exposure is left out of the fit, and may have no price.
        return np.where(read_amounts(exposure_column, batch) == 0, 0.0, compute_offset(batch))

    dropped = [term.label for term in find_replaced_terms(first)]
    rows = first.open_data(None).add_column(
        name, compute_fitting_offset, (*sorted(get_input_columns(axes)), *filter(None, [exposure_column]))
    )
    refitted = first.update(" - ".join(["~ . + 1", *dropped]), rows, offset=name)
    refitted_plan = tabulate_peril(
        peril.name,
        [refitted, *models[1:]],
        context,
        weights,
        list(fixed_tables.values()),
        {name: compute_offset},
    )
    # A table that only the later models have was not refitted, so it keeps its values and any rounding.
    refitted_inputs = {variable.input for variable in find_rating_variables([first], has_rows=True)}
    tables = {table.name: table for table in peril.tables if table.name in refitted_plan.tables}
    for table in refitted_plan.tables.values():
        old_table = tables.get(table.name)
        is_refitted = table.name not in fixed_tables and any(
            axis.input in refitted_inputs for axis in table.axes
        )
        if is_refitted or old_table is None:
            tables[table.name] = replace(table, indicated=table.evaluate_on_cells(old_table, indicated=True))
    base_rate = refitted_plan.perils[0].base_rate * peril.loading * peril.reconciliation.costed_share
    return replace(peril, base_rate=base_rate, tables=tuple(tables.values())), refitted_plan.worst_error
