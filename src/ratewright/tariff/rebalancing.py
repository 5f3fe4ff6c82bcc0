"""Scaling the base rates so that a portfolio's premium meets a target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError
from ratewright.core.options import RebalancingOptions
from ratewright.io.open_source import Data, open_data_source
from ratewright.rating.axes import evaluate_axes
from ratewright.rating.plan import Peril, RatingPlan
from ratewright.rating.pricing import price_batch
from ratewright.tariff.actual_losses import check_expected_losses
from ratewright.tariff.adjustments import check_number
from ratewright.tariff.weights import find_invalid_amounts, read_amounts, resolve_weights

# Shares of premium that add up to 1 exactly may exceed it by rounding.
_SHARE_TOLERANCE = 1e-9
# A loss_ratio from this value was meant as a percentage.
_MIN_PERCENT_LOSS_RATIO = 5


@dataclass(frozen=True, kw_only=True)
class PremiumTarget(RebalancingOptions):
    """The validated arguments of `Tariff.rebalance` that set the total premium."""

    def __post_init__(self) -> None:
        if self.total is not None and (self.loss_ratio is not None or self.losses is not None):
            raise OptionError("total fixes the premium, so give it without loss_ratio or losses.")
        check_number("variable_expense", self.variable_expense, allows_zero=True, below=1)
        check_number("fixed_expense", self.fixed_expense, allows_zero=True)
        if self.total is not None:
            check_number("total", self.total)
        if (
            self.loss_ratio is not None
            and check_number("loss_ratio", self.loss_ratio) >= _MIN_PERCENT_LOSS_RATIO
        ):
            raise OptionError(
                f"loss_ratio is a share, not a percentage. Did you mean {self.loss_ratio / 100:g}?"
            )

    @property
    def fee(self) -> float:
        """The amount added to every rate, which covers the fixed expense and its own variable expense."""
        return self.fixed_expense / (1 - self.variable_expense)

    @property
    def uses_expected_losses(self) -> bool:
        """Whether the target depends on the models' expected losses."""
        return self.total is None and self.losses is None

    def compute_premium(self, losses: float, exposure: float) -> float:
        """Return the total premium for a portfolio with these total losses and exposure."""
        if self.total is not None:
            return self.total
        if not losses > 0:
            raise DataError(f"{self.losses} adds up to 0, which gives no premium. Name a column of losses.")
        if self.loss_ratio is None:
            return losses / (1 - self.variable_expense) + self.fee * exposure
        premium = losses / self.loss_ratio
        expense_ratio = self.variable_expense + self.fixed_expense * exposure / premium
        if self.loss_ratio + expense_ratio > 1 + _SHARE_TOLERANCE:
            raise OptionError(
                f"loss_ratio={self.loss_ratio:g} and expenses of {expense_ratio:.1%} of premium add up to "
                f"{self.loss_ratio + expense_ratio:.1%}. Lower them, leave loss_ratio out to cover losses "
                "and expenses exactly, or state a premium below cost with total=."
            )
        return premium

    def describe_target(self, excess_loading: float) -> str:
        """Return the target's part of the log entry."""
        losses = self.losses or "expected losses"
        if self.uses_expected_losses and excess_loading != 1:
            losses += f" (times {excess_loading:.4f} for the excess over the cap)"
        text = ""
        if self.loss_ratio is not None:
            text = f", a loss ratio of {100 * self.loss_ratio:g}% on {losses}"
        elif self.total is None:
            text = f", to cover {losses}"
        if self.fixed_expense or self.variable_expense:
            text += f", with expenses of {self.fixed_expense:g} a unit and {100 * self.variable_expense:g}%"
        return text


def rebalance_plan(
    plan: RatingPlan,
    data: Data,
    target: PremiumTarget,
    exposure: str | None,
    frequency_weights: str | bool | None,
) -> RatingPlan:
    """Return the tariff with its base rates scaled, and its fee set, to meet `target` on `data`."""
    source = open_data_source(data, plan.text_columns)
    weights = resolve_weights(plan, source, exposure, frequency_weights)
    without_fee = replace(plan, fee=0.0)

    def sum_chunk(batch: ColumnBatch) -> tuple[Any, ...]:
        rate, unpriced = price_batch(without_fee, batch)
        row_exposure, policy_count = weights.read_weights(batch)
        errors = find_invalid_amounts([*weights, target.losses], batch)
        if target.uses_expected_losses:
            losses = [_compute_expected_losses(peril, batch) @ row_exposure for peril in plan.perils]
        else:
            losses = [read_amounts(target.losses, batch) @ policy_count]
        return errors, unpriced, row_exposure.sum(), rate @ row_exposure, np.array(losses)

    batches = source.read_batches([*plan.columns, *weights.columns, *filter(None, [target.losses])])
    errors, unpriced, total_exposure, current_premium, capped_losses = batches.sum_chunks(sum_chunk)
    errors.raise_errors()
    unpriced.raise_errors()
    if not current_premium > 0:
        raise DataError("The data has no rows with exposure. Give the portfolio to balance on.")
    losses = capped_losses
    if target.uses_expected_losses:
        losses = capped_losses * [peril.reconciliation.excess_loading for peril in plan.perils]
        check_expected_losses(plan.perils, losses, source, weights.frequency_weights)
    premium = target.compute_premium(losses.sum(), total_exposure)
    factor = float((premium - target.fee * total_exposure) / current_premium)
    if not factor > 0:
        raise DataError(f"A total of {premium:,.2f} leaves nothing after expenses. Raise it, or lower them.")
    perils = tuple(peril.with_base_rate(peril.base_rate * factor) for peril in plan.perils)
    unit = f"of {weights.exposure}" if weights.exposure else "policies"
    return replace(plan, perils=perils, fee=target.fee).with_log_entries(
        f"Rebalanced to {premium:,.2f} over {total_exposure:,.2f} {unit}"
        f"{target.describe_target(losses.sum() / capped_losses.sum())}: base rate times {factor:.6g}"
    )


def _compute_expected_losses(peril: Peril, batch: ColumnBatch) -> FloatArray:
    """Return each row's indicated rate for one peril."""
    expected = np.full(len(batch), peril.indicated_base_rate)
    for table in peril.tables:
        values_by_axis = evaluate_axes(table.axes, batch)
        indicated = table.look_up(values_by_axis, indicated=True)
        if np.isnan(indicated).any():  # The models have no value for a cell that only the user has priced.
            indicated = np.where(np.isnan(indicated), table.look_up(values_by_axis), indicated)
        expected *= indicated
    return expected
