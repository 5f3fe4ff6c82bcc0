"""Checks that the models' expected cost estimates all the losses of the portfolio that is rebalanced."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import OptionError
from ratewright.formula.syntax import Name, Node, list_column_names, parse_formula
from ratewright.io.data_source import DataSource
from ratewright.rating.plan import Peril
from ratewright.tariff.response_totals import evaluate_numbers, has_columns, read_first_chunk
from ratewright.tariff.weights import read_amounts

# Actual and expected losses conflict if they differ by both this fraction and this many standard errors.
MAX_RELATIVE_DIFFERENCE = 0.05
MAX_STANDARD_ERRORS = 3.0
# A column is the uncapped form of the amounts if it equals them in at least this fraction of the claims.
MIN_UNCAPPED_MATCH = 0.5
# Amounts that were rounded to cents on different routes agree within this fraction.
AMOUNT_TOLERANCE = 1e-3


@np.errstate(all="ignore")
def check_expected_losses(
    perils: Sequence[Peril],
    expected_losses: Sequence[float],
    source: DataSource,
    frequency_weights: str | None,
) -> None:
    """Raise OptionError if a peril's models are known to be biased, or if the losses in `source` show it."""
    expression_counts = Counter(peril.reconciliation.amount_expression for peril in perils)
    for peril, expected in zip(perils, expected_losses, strict=True):
        bias = peril.reconciliation.bias
        text = peril.reconciliation.amount_expression
        # Perils that were fitted on separate frames can share a column name, which then identifies neither.
        if not bias and text and expression_counts[text] == 1:
            expression = parse_formula(text)[1]
            if has_columns(source, list_column_names(expression)):
                bias = _compare_totals(peril, expression, expected, source, frequency_weights)
                bias = bias or _find_uncapped_column(expression, source)
        if bias:
            raise OptionError(
                f"The models' expected cost is not an estimate of all losses: {bias}. "
                "Name the column of uncapped losses with losses=, or give total=."
            )


def _compare_totals(
    peril: Peril, expression: Node, expected: float, source: DataSource, frequency_weights: str | None
) -> str | None:
    """Describe a conflict between the actual and the expected total. A total of 0 is no experience at all."""
    max_amount = peril.reconciliation.max_amount

    def sum_batch(batch: ColumnBatch) -> tuple[float, float]:
        amounts = np.nan_to_num(evaluate_numbers(expression, batch), posinf=0)
        policy_counts = read_amounts(frequency_weights, batch)
        # Losses above any that the models saw must not widen the interval that is meant to detect them.
        return float(policy_counts @ amounts), float(policy_counts @ np.minimum(amounts, max_amount) ** 2)

    columns = [*list_column_names(expression), *filter(None, [frequency_weights])]
    actual, variance = source.read_batches(columns).sum_chunks(sum_batch)
    # The estimate has its own sampling variance, in inverse proportion to the fitted total.
    total_ratio = np.nan_to_num(expected / peril.reconciliation.actual_total, nan=1.0)
    standard_error = math.sqrt(variance * (1 + total_ratio))
    allowance = max(MAX_RELATIVE_DIFFERENCE * expected, MAX_STANDARD_ERRORS * standard_error)
    if actual > 0 and abs(actual - expected) > allowance:
        return f"they expect {expected:,.2f} on these rows, whose actual total is {actual:,.2f}"
    return None


def _find_uncapped_column(expression: Node, source: DataSource) -> str | None:
    """Describe a column that has the same claims as `expression`, equal for most and larger for the rest."""
    batch = read_first_chunk(source, list_column_names(expression))
    if batch is None:
        return None
    amounts = np.nan_to_num(evaluate_numbers(expression, batch), posinf=0)
    has_claim = amounts > 0
    for name in batch.columns:
        values = evaluate_numbers(Name(name), batch)
        if has_claim.any() and np.array_equal(values > 0, has_claim):
            excess = values[has_claim] / amounts[has_claim] - 1
            is_capped = excess > AMOUNT_TOLERANCE
            if excess.min() > -AMOUNT_TOLERANCE and 0 < is_capped.mean() <= 1 - MIN_UNCAPPED_MATCH:
                return f"the modelled amounts are a capped form of the column {name}"
    return None
