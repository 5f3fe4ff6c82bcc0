"""Reconciling a peril's claim counts and its total with the experience that its models were fitted on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError, emit_warning
from ratewright.core.options import ClaimsWithoutCost
from ratewright.formula.syntax import Name, unparse
from ratewright.io.data_source import DataSource
from ratewright.rating.plan import RatingPlan, Reconciliation
from ratewright.rating.pricing import compute_rates
from ratewright.tariff.response_totals import has_columns, is_capped_in_data, remove_caps, sum_response
from ratewright.tariff.units import (
    ModelUnits,
    are_equal_counts,
    are_equal_totals,
    find_form_conflict,
    read_fitted_rows,
)
from ratewright.tariff.weights import PortfolioWeights


def reconcile_claims(chain: Sequence[ModelUnits], choice: ClaimsWithoutCost | None) -> Reconciliation:
    """Match each model's claims with those that the next model prices, and find the actual total.

    Raises
    ------
    DataError
        If the counts differ and `choice` does not say how to price the difference.
    """
    last = chain[-1]
    reconciliation = Reconciliation(actual_total=last.amount * last.excess_loading)
    for frequency, severity in pairwise(chain):
        claim_count = frequency.amount * frequency.excess_loading
        costed_count = severity.denominator_total
        if not are_equal_counts(claim_count, costed_count):
            costed_count, actual_share = _resolve_difference(frequency, severity, claim_count, choice)
            reconciliation = replace(reconciliation, actual_total=reconciliation.actual_total * actual_share)
        if not are_equal_counts(claim_count, costed_count):
            costed_share = costed_count / claim_count if choice == "nil" else 1.0
            reconciliation = replace(
                reconciliation,
                claim_count=claim_count,
                costed_claim_count=costed_count,
                claims_without_cost=choice,
                costed_share=reconciliation.costed_share * costed_share,
            )
    has_row_amounts = not math.isnan(reconciliation.actual_total) or last.units.is_average
    if has_row_amounts and reconciliation.claims_without_cost != "average":
        reconciliation = replace(
            reconciliation, amount_expression=_format_amount(last), max_amount=_find_max_amount(last)
        )
    excess_loading = math.prod(measured.excess_loading for measured in chain)
    return replace(reconciliation, excess_loading=excess_loading, bias=_describe_bias(chain))


def _format_amount(measured: ModelUnits) -> str:
    """Return the expression for a row's uncapped claims or cost."""
    units = measured.units
    response = unparse(remove_caps(units.response))
    return (
        f"I(({response}) * {unparse(Name(units.denominator))})"
        if units.denominator and units.is_average
        else f"I({response})"
    )


def _find_max_amount(measured: ModelUnits) -> float:
    """Return a power of 2 just above the largest amount, which does not disclose that policy's loss."""
    largest = measured.totals.largest_amounts.max(initial=1) if measured.totals else math.inf
    return float(2 ** np.ceil(np.log2(largest)))


def _resolve_difference(
    frequency: ModelUnits, severity: ModelUnits, claim_count: float, choice: ClaimsWithoutCost | None
) -> tuple[float, float]:
    """Return the frequency's claims that have a cost, and their share of the severity's total cost."""
    costed_count = severity.denominator_total
    if math.isnan(claim_count + costed_count):
        if choice == "average":
            return costed_count, math.nan
        raise DataError(
            f"Without their rows, the claims in {frequency.name} cannot be matched with those in "
            f'{severity.name}. Load both with rw.load(path, data), or pass claims_without_cost="average" if '
            "the severity's average applies to every claim."
        )
    if costed_count > claim_count and (cost := _sum_cost_on_frequency_rows(frequency, severity, claim_count)):
        return claim_count, cost / severity.amount
    if severity.units.denominator is None and _is_per_policy(frequency, severity, claim_count):
        return claim_count, math.nan
    if choice == "average" or (choice == "nil" and costed_count < claim_count):
        return costed_count, 1.0
    counts = f"{claim_count:,.0f} claims in {frequency.name}, but {costed_count:,.0f} in {severity.name}"
    if costed_count > claim_count:
        raise DataError(
            f"There are {counts}. Fit both to the same claims, with one row or one unit of weight for each. "
            'If the average applies to the claims in the frequency, pass claims_without_cost="average".'
        )
    raise DataError(
        f"There are {counts}. Say how to price the other {claim_count - costed_count:,.0f}: pass "
        'claims_without_cost="nil" if they cost nothing, or claims_without_cost="average" if they are like '
        "the rest. Or fit the frequency to the claims that have a cost."
    )


def _sum_cost_on_frequency_rows(frequency: ModelUnits, severity: ModelUnits, claim_count: float) -> float:
    """Return the cost of the frequency's claims if its rows hold a cost for each, and otherwise 0.

    That is the case where the frequency has the training rows and the severity has every claim.
    """
    units = severity.units
    if not (units.denominator and has_columns(frequency.model.source, units.columns)):
        return 0.0
    totals = sum_response(units, read_fitted_rows(frequency.model, units.columns), 1.0)
    return totals.amount if are_equal_counts(totals.denominator, claim_count) else 0.0


def _is_per_policy(frequency: ModelUnits, severity: ModelUnits, claim_count: float) -> bool:
    """Return whether an unweighted severity's rows are policies that hold all claims, and are averages.

    Raises
    ------
    OptionError
        If they are such policies, and the response is not known to be an average per claim.
    """
    for column in frequency.units.numerators - severity.units.numerators:
        units = replace(severity.units, denominator=column, is_average=True)
        if not has_columns(severity.model.source, units.columns):
            continue
        totals = sum_response(units, read_fitted_rows(severity.model, units.columns), 1.0)
        if are_equal_counts(totals.denominator, claim_count):
            if find_form_conflict(replace(severity, units=units, totals=totals), severity.model.source):
                response = unparse(units.response)
                raise OptionError(
                    f"The {severity.model.n_obs:,} rows of {severity.name} hold {claim_count:,.0f} claims, "
                    f"so it predicts a cost per policy and not per claim. Refit it as "
                    f"I({response} / {unparse(Name(column))}) with weights={column!r}."
                )
            return True
    return False


def _describe_bias(chain: Sequence[ModelUnits]) -> str | None:
    """Return the reason why the models' expected cost does not estimate all losses, if there is one."""
    from ratewright.model import balance  # It imports numba, which rating a saved tariff must not load.

    reasons = []
    for measured in chain:
        model = measured.model
        if measured.units.has_cap and measured.totals is None:
            reasons.append(f"{measured.name} is capped, and a saved model does not hold the excess")
        elif not measured.is_count and is_capped_in_data(measured.units, measured.totals):
            reasons.append(f"the amounts in {measured.name} were capped before the fit")
        can_be_biased = model.source and model.family.estimates_dispersion
        if can_be_biased and (ratio := balance.measure_imbalance(model, model.predict_chunks())):
            reasons.append(f"{measured.name} predicts {1 / ratio:.0%} of the actual total on its own rows")
            emit_warning(f"The tariff's level is biased: {reasons[-1]}. {balance.describe_remedy(model)}")
    return next(iter(reasons), None)


def sum_tariff(plan: RatingPlan, first: ModelUnits, portfolio: DataSource | None) -> float:
    """Return the sum of exposure times rate over the rows that `first` was fitted on, or NaN without them."""
    weights = PortfolioWeights(plan.exposure, plan.frequency_weights)
    columns = [*plan.columns, *weights.columns]
    source = first.model.source or portfolio
    if not (source and has_columns(source, columns)):
        return math.nan

    def sum_chunk(batch: ColumnBatch) -> tuple[float, float]:
        exposure, _ = weights.read_weights(batch)
        return float(exposure.sum()), float(compute_rates(plan, batch[exposure > 0]) @ exposure[exposure > 0])

    batches = read_fitted_rows(first.model, columns) if first.model.source else source.read_batches(columns)
    exposure_total, premium_total = batches.sum_chunks(sum_chunk)
    return premium_total if are_equal_totals(exposure_total, first.denominator_total) else math.nan
