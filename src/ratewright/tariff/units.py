"""Checks that the models of a peril multiply, and that perils add, to an amount per unit of exposure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import OptionError
from ratewright.core.phrases import format_list
from ratewright.execution.datasets import ChunkedDataset
from ratewright.formula.calls import find_comparisons
from ratewright.formula.syntax import Name, list_column_names, unparse
from ratewright.io.data_source import DataSource
from ratewright.tariff.response_totals import (
    ResponseTotals,
    ResponseUnits,
    evaluate_numbers,
    get_response_units,
    has_columns,
    infer_form_from_columns,
    infer_form_from_name,
    infer_form_from_totals,
    remove_caps,
    sum_response,
)

if TYPE_CHECKING:
    from ratewright.model.model import Model

# Names that state that a column in offset(log(x)) is the exposure.
EXPOSURE_NAMES = ("exposure", "expo")
# Totals that are equal in exact arithmetic agree within this share.
TOTAL_TOLERANCE = 1e-7
# Exposures that differ by this factor both in total and per row are in different units. Aggregating rows
# preserves the total, and taking a subset preserves the mean.
EXPOSURE_UNIT_RATIO = 3.0
# The months, weeks and days in a year, and how closely a ratio of mean exposures must match one of them.
PERIODS_PER_YEAR = (12, 52, 365)
PERIOD_RATIO_TOLERANCE = 0.25
# A factor in a response converts a unit of time if it is this close to one of those, as 360 and 366 are.
PERIOD_FACTOR_TOLERANCE = 0.02
# Counts have a Pearson dispersion of a few units, and amounts of money one of hundreds or more.
MAX_COUNT_DISPERSION = 50


@dataclass(frozen=True)
class ModelUnits:
    """A model with the units of its response, and its totals.

    Attributes
    ----------
    totals : ResponseTotals or None
        Over the model's rows or, for a saved model, over the portfolio if that has the response.
    amount, denominator_total : float
        The modelled claims or cost, and what they are per unit of, on the fitted rows. NaN is unknown.
    """

    model: "Model"
    units: ResponseUnits
    totals: ResponseTotals | None
    amount: float
    denominator_total: float

    @property
    def name(self) -> str:
        """A phrase for messages, such as "the model of claims"."""
        return f"the model of {unparse(self.units.response)}"

    @property
    def is_probability(self) -> bool:
        """Whether the model predicts a probability."""
        return self.model.family.bounds[1] == 1

    @property
    def is_count(self) -> bool:
        """Whether the model predicts a number of claims or other events."""
        model = self.model
        if self.is_probability or not model.family.is_unbounded_count:
            return self.is_probability
        # The quasi-Poisson is also used for cost.
        has_fractions = self.totals and self.totals.fractional_counts[int(self.units.is_average), 0]
        return not has_fractions and not model.dispersion > MAX_COUNT_DISPERSION

    @property
    def excess_loading(self) -> float:
        """The amount without any `clip()` over the amount with it. NaN is a capped response without rows."""
        if not self.units.has_cap:
            return 1.0
        return self.totals.uncapped_amount / self.totals.amount if self.totals else math.nan

    def is_per_unit_of(self, other: "ModelUnits") -> bool:
        """Return whether this model's denominator is a column that `other` predicts."""
        return self.units.denominator in other.units.numerators


def are_equal_totals(first: float, second: float) -> bool:
    """Return whether two sums agree to rounding error."""
    return math.isclose(first, second, rel_tol=TOTAL_TOLERANCE)


def are_equal_counts(first: float, second: float) -> bool:
    """Return whether two numbers of claims agree, although either may come from rounded rates."""
    return math.isclose(first, second, rel_tol=TOTAL_TOLERANCE, abs_tol=0.5)


def read_fitted_rows(model: "Model", columns: Sequence[str]) -> ChunkedDataset[ColumnBatch]:
    """Return `columns` of the rows that the model was fitted on, without any that it dropped."""
    return model.predict_chunks(passthrough_columns=list(dict.fromkeys(columns))).map(attrgetter("columns"))


def measure_units(
    model: "Model", peril_models: Sequence["Model"], portfolio: DataSource | None, exposure: str | None
) -> ModelUnits:
    """Return the model's units and totals, or raise OptionError if its response does not have those units."""
    stated = get_response_units(model)
    source = model.source or portfolio
    counted_columns = {
        name for other in peril_models if other is not model for name in get_response_units(other).numerators
    }
    units = _infer_denominator(model, stated, counted_columns, source, exposure)
    fingerprint = model.fingerprint
    totals = None
    if source and has_columns(source, units.columns):
        batches = (
            read_fitted_rows(model, units.columns) if model.source else source.read_batches(units.columns)
        )
        totals = sum_response(units, batches, fingerprint.exposure / fingerprint.row_count)
    if totals and (model.source or are_equal_totals(totals.moments[:, 0].sum(), fingerprint.row_count)):
        measured = ModelUnits(model, units, totals, totals.amount, totals.denominator)
    else:
        is_amount_saved = units == stated and (model.family.is_discrete or not units.is_average)
        amount = fingerprint.response_total if is_amount_saved else math.nan
        denominator_total = (
            fingerprint.exposure
            if units == stated or units.denominator == stated.frequency_weights
            else math.nan
        )
        measured = ModelUnits(model, units, totals, amount, denominator_total)
    if (
        units.denominator
        and not measured.is_probability
        and (conflict := find_form_conflict(measured, source))
    ):
        raise OptionError(conflict)
    return measured


def _infer_denominator(
    model: "Model",
    units: ResponseUnits,
    counted_columns: set[str],
    source: DataSource | None,
    exposure: str | None,
) -> ResponseUnits:
    """Return `units` with the column that the response is an average over, which need not be its weights.

    `counted_columns` are those that the peril's other models predict, and `exposure` is the user's choice.
    """

    def is_denominator(name: str | None) -> bool:
        return name in counted_columns or (
            name is not None and (name == exposure or name.casefold() in EXPOSURE_NAMES)
        )

    if units.denominator and not units.is_average:
        return units
    if units.frequency_weights in counted_columns and units.denominator is None:
        return replace(units, denominator=units.frequency_weights, is_average=True, frequency_weights=None)
    if units.divisors and _converts_time_unit(units):
        raise OptionError(
            f"{unparse(units.response)} converts a unit of time, so no column holds the exposure that its "
            "rates are per unit of. Add that exposure as a column, divide by it, and weight by it."
        )
    if units.denominator in units.divisors or (
        is_denominator(units.denominator) and units.denominator != exposure
    ):
        return units
    divisors = set(filter(is_denominator, units.divisors))
    if units.denominator is None and not divisors and model.family.reaches_bounds:
        divisors = units.divisors
    if len(divisors) == 1:
        return replace(units, denominator=divisors.pop(), is_average=True)
    if units.denominator not in (None, exposure) and units.divisors:
        raise OptionError(
            f"{unparse(units.response)} is weighted by {units.denominator} but divided by "
            f"{format_list(sorted(units.divisors))}. Name the one that it is per unit of with exposure=."
        )
    if units.denominator is None and source and not counted_columns:
        for name in filter(is_denominator, source.column_names):  # An unweighted, precomputed rate.
            averaged = replace(units, denominator=name, is_average=True)
            if model.family.reaches_bounds and infer_form_from_columns(averaged, source) == "average":
                return averaged
    return units


def _converts_time_unit(units: ResponseUnits) -> bool:
    """Return whether a ratio has a constant factor such as 365, as `claims / (days / 365)` does."""
    ones = ColumnBatch({name: np.ones(1) for name in list_column_names(units.response)}, range(1))
    # A comparison can have operands that are not numbers.
    is_arithmetic = not any(find_comparisons(units.response))
    return is_arithmetic and _is_period_ratio(
        evaluate_numbers(remove_caps(units.response), ones)[0], PERIOD_FACTOR_TOLERANCE
    )


def _is_period_ratio(ratio: float, tolerance: float) -> bool:
    return 0 < ratio < math.inf and any(
        abs(abs(math.log(ratio)) - math.log(count)) < tolerance for count in PERIODS_PER_YEAR
    )


def find_form_conflict(measured: ModelUnits, source: DataSource | None) -> str | None:
    """Return an error message if a total is weighted as an average, or an average is given `exposure=`."""
    units = measured.units
    totals = measured.totals
    stated_form = "average" if units.is_average else "total"
    has_exact_count = (
        measured.model.family.is_discrete and measured.model.has_likelihood and not units.is_average
    )
    form: str | None
    if units.denominator in units.divisors:
        form = "average"
    elif has_exact_count or (totals and _has_unit_denominator(totals)):
        return None
    elif totals and source:
        form = infer_form_from_totals(totals, measured.model.family.is_unbounded_count)
        if form != stated_form:
            form = infer_form_from_columns(units, source) or form or infer_form_from_name(units)
    elif measured.is_count and measured.model.has_likelihood:
        return None
    else:
        form = infer_form_from_name(units)
    # Giving exposure= states that the response is a total, unless there is evidence against it.
    is_consistent = form == stated_form or (form is None and not units.is_average)
    return None if is_consistent else _describe_form_conflict(measured, form)


def _has_unit_denominator(totals: ResponseTotals) -> bool:
    """Return whether the denominator is 1 on every row, where a total and an average are the same."""
    return not totals.moments[1, 0] and are_equal_totals(totals.moments[0, 0], totals.denominator)


def _describe_form_conflict(measured: ModelUnits, form: str | None) -> str:
    response = unparse(measured.units.response)
    column = measured.units.denominator or ""
    divisor = unparse(Name(column))
    if form == "average":
        return (
            f"{response} is already per unit of {column}, so exposure={column!r} divides by it twice. "
            f"Refit with weights={column!r} instead, or model the total."
        )
    if form is None and measured.totals is None:
        return (
            f"A saved model does not show whether {response} is a total or an average per unit of {column}. "
            "Pass rows that hold both columns as data=, or load the model with rw.load(path, data)."
        )
    remedy = f"model I({response} / {divisor}) with weights={column!r}, or use exposure={column!r}"
    if form == "total":
        return (
            f"{response} is a total over {column}, but weights={column!r} treats it as an average, so the "
            f"tariff would not add up to it. Refit: {remedy}."
        )
    return (
        f"weights={column!r} treats {response} as an average per unit of {column}, and the rows do not show "
        f"that it is one. If it is a total, {remedy}. If it is an average, write the response as the total "
        f"divided by {column}."
    )


def order_product(models: Sequence[ModelUnits]) -> tuple[list[ModelUnits], list[ModelUnits]]:
    """Order a peril's models so that each is per unit of what the one before it counts.

    Returns
    -------
    chain : list of ModelUnits
        The portfolio's model first, and then, for example, the severity.
    propensities : list of ModelUnits
        Probabilities that multiply the product and leave its units unchanged.
    """

    def rank_as_portfolio(measured: ModelUnits) -> tuple[bool, bool, bool, int]:
        is_per_claim = any(measured.is_per_unit_of(other) for other in models if other is not measured)
        has_zeros = measured.model.family.reaches_bounds
        return is_per_claim, not has_zeros, not measured.model.roles.exposure_column, -measured.model.n_obs

    first, *remaining = sorted(models, key=rank_as_portfolio)
    chain = [first]
    while remaining:
        last = chain[-1]
        matching = [measured for measured in remaining if measured.is_per_unit_of(last)]
        matching += [
            measured for measured in remaining if are_equal_counts(measured.denominator_total, last.amount)
        ]
        candidates = matching + [measured for measured in remaining if not measured.is_probability]
        if not candidates:
            break
        _check_product(first, last, candidates[0], is_matching=bool(matching))
        chain.append(candidates[0])
        remaining = [measured for measured in remaining if measured is not candidates[0]]
    return chain, remaining


def _check_product(first: ModelUnits, last: ModelUnits, following: ModelUnits, is_matching: bool) -> None:
    remedy = 'To add them, use Tariff.from_perils({"theft": [frequency, severity], "fire": [...]}).'
    exposure = first.units.denominator
    shares_exposure = exposure is not None and following.units.denominator == exposure
    is_per_policy = following.is_count or are_equal_totals(following.model.n_obs, first.model.n_obs)
    has_zeros = following.model.family.reaches_bounds
    is_rate = has_zeros and (is_per_policy or bool(following.model.roles.exposure_column))
    if not following.is_per_unit_of(last) and (shares_exposure or (is_rate and not is_matching)):
        raise OptionError(
            f"Two of these models are per unit of exposure, so their product is not a rate. {remedy}"
        )
    if not (last.is_count or is_matching):
        raise OptionError(
            f"The product of {last.name} and {following.name} is not a price, because both predict a cost. "
            f"Give one frequency and one severity, or one model of cost. {remedy}"
        )


def check_exposure_is_stated(model: "Model", exposure: str | None) -> None:
    """Refuse `offset(log(x))` unless the name of x, or `exposure`, says that x is the exposure."""
    column = model.roles.exposure_column
    if column and column not in (model.roles.exposure, exposure) and column.casefold() not in EXPOSURE_NAMES:
        raise OptionError(
            f"offset(log({unparse(Name(column))})) can be the exposure, which a rate leaves out, or a rating "
            f"scale, which it must include. If it is the exposure, pass exposure={column!r} here or to "
            f"rw.glm. If it is a scale, refit with fixed({unparse(Name(column))}, {{level: relativity}})."
        )


def check_peril_units(chains: Mapping[str, Sequence[ModelUnits]], exposure: str | None) -> None:
    """Refuse perils that cannot be added. `exposure` states that their exposures share one unit."""
    (first_name, first), *others = chains.items()
    columns = [chain[0].units.denominator for chain in chains.values()]
    if exposure is not None and any(columns) and exposure not in columns:
        raise OptionError(
            f"exposure={exposure!r} is not the exposure of any model. Pass {columns[0]!r}, or leave it out."
        )
    for name, chain in others:
        if chain[-1].is_count != first[-1].is_count:
            counted, costed = (name, first_name) if chain[-1].is_count else (first_name, name)
            raise OptionError(
                f"The peril {counted} predicts a number of claims and the peril {costed} a cost, so they "
                f"cannot be added. Give {counted} a severity model."
            )
        if exposure is None and not _have_same_exposure_unit(first[0], chain[0]):
            raise OptionError(
                f"The peril {first_name} is {_describe_exposure(first[0])}, and the peril {name} is "
                f"{_describe_exposure(chain[0])}. Rates in different units cannot be added: refit with one "
                "unit. If the unit is the same, pass exposure= with the column to balance on."
            )


def _have_same_exposure_unit(first: ModelUnits, second: ModelUnits) -> bool:
    if first.units.denominator != second.units.denominator:
        return are_equal_totals(first.denominator_total, second.denominator_total)
    total_ratio = first.denominator_total / second.denominator_total
    mean_ratio = total_ratio * second.model.n_obs / first.model.n_obs
    if _is_period_ratio(mean_ratio, PERIOD_RATIO_TOLERANCE):
        return math.isclose(total_ratio, 1, rel_tol=PERIOD_RATIO_TOLERANCE)
    return not (
        min(total_ratio, mean_ratio) > EXPOSURE_UNIT_RATIO
        or max(total_ratio, mean_ratio) < 1 / EXPOSURE_UNIT_RATIO
    )


def _describe_exposure(measured: ModelUnits) -> str:
    if measured.units.denominator is None:
        return "per row"
    mean = measured.denominator_total / measured.model.n_obs
    return f"per unit of {measured.units.denominator} ({mean:.4g} a row on average)"
