"""Building a tariff from the models of its perils."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ratewright.io.data_source import DataSource
from ratewright.io.open_source import Data, open_data_source
from ratewright.rating.plan import RatingPlan, Reconciliation
from ratewright.tariff.reconciliation import reconcile_claims, sum_tariff
from ratewright.tariff.tabulation import TabulationContext, tabulate_peril
from ratewright.tariff.units import (
    ModelUnits,
    check_exposure_is_stated,
    check_peril_units,
    measure_units,
    order_product,
)
from ratewright.tariff.weights import PortfolioWeights

if TYPE_CHECKING:
    from ratewright.model.model import Model


def open_portfolio(perils: Mapping[str, Sequence["Model"]], data: Data | None) -> DataSource | None:
    """Open `data`, if there is any, with the column types that the models were fitted on."""
    text_columns = [name for models in perils.values() for model in models for name in model.text_columns]
    return None if data is None else open_data_source(data, text_columns)


@np.errstate(all="ignore")
def build_plan(perils: Mapping[str, Sequence["Model"]], context: TabulationContext) -> RatingPlan:
    """Check the units of the perils' models, tabulate them, and reconcile the tables with the experience."""
    chains = {}
    reconciliations = {}
    for name, models in perils.items():
        for model in models:
            check_exposure_is_stated(model, context.exposure)
        chains[name], propensities = order_product(
            [measure_units(model, models, context.portfolio, context.exposure) for model in models]
        )
        reconciliations[name] = reconcile_claims(chains[name], context.claims_without_cost)
        if propensities:
            reconciliations[name] = replace(
                reconciliations[name], actual_total=math.nan, amount_expression=None
            )
    check_peril_units(chains, context.exposure)
    plans = [
        _build_peril(name, models, chains[name][0], reconciliations[name], context)
        for name, models in perils.items()
    ]
    return replace(
        next((plan for plan in plans if plan.exposure == context.exposure), plans[0]),
        perils=tuple(plan.perils[0] for plan in plans),
        columns={name: kind for plan in plans for name, kind in plan.columns.items()},
        worst_error=max(plan.worst_error for plan in plans),
        rows_checked=min(plan.rows_checked for plan in plans),
    )


def _build_peril(
    name: str,
    models: Sequence["Model"],
    first: ModelUnits,
    reconciliation: Reconciliation,
    context: TabulationContext,
) -> RatingPlan:
    weights = PortfolioWeights(first.units.denominator, first.units.frequency_weights)
    plan = tabulate_peril(name, models, context, weights)
    base_rate = plan.perils[0].base_rate * reconciliation.costed_share
    tariff_total = sum_tariff(plan, first, context.portfolio) * reconciliation.costed_share
    peril = replace(
        plan.perils[0],
        base_rate=base_rate,
        indicated_base_rate=base_rate,
        reconciliation=replace(reconciliation, tariff_total=tariff_total),
    )
    return replace(plan, perils=(peril,))
