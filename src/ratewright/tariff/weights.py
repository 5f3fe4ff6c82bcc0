"""The columns that weight a portfolio's rows when premiums are summed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.row_errors import NO_ROW_ERRORS, RowErrors
from ratewright.formula.evaluation import require_numbers
from ratewright.io.data_source import DataSource
from ratewright.rating.plan import RatingPlan


def read_amounts(name: str | None, batch: ColumnBatch) -> FloatArray:
    """Return a column of exposures, counts or money. Without a name, each row counts for 1."""
    return np.ones(len(batch)) if name is None else require_numbers(name, batch.columns[name], batch)


def find_invalid_amounts(names: Iterable[str | None], batch: ColumnBatch) -> RowErrors:
    """Return the rows in which one of the named columns is missing, negative or infinite."""
    errors = NO_ROW_ERRORS
    for name in filter(None, names):
        values = read_amounts(name, batch)
        message = f"{name} is missing, negative or infinite in {ROWS_PLACEHOLDER}. Correct or remove them."
        errors += batch.find_row_errors(message, ~(np.isfinite(values) & (values >= 0)))
    return errors


class PortfolioWeights(NamedTuple):
    """The columns of each policy's exposure, and of the number of policies in each row. None means 1."""

    exposure: str | None
    frequency_weights: str | None

    @property
    def columns(self) -> list[str]:
        """The names that are not None."""
        return list(filter(None, self))

    def read_weights(self, batch: ColumnBatch) -> tuple[FloatArray, FloatArray]:
        """Return each row's total exposure and its number of policies."""
        policy_counts = read_amounts(self.frequency_weights, batch)
        return read_amounts(self.exposure, batch) * policy_counts, policy_counts


def resolve_weights(
    plan: RatingPlan, source: DataSource, exposure: str | None, frequency_weights: str | bool | None
) -> PortfolioWeights:
    """Return the columns that the caller names, or else those that the models were fitted with."""
    if frequency_weights is True or not isinstance(frequency_weights, str | bool | None):
        raise OptionError(f"frequency_weights must be a column name or False, not {frequency_weights!r}.")
    if exposure is None and plan.exposure and not source.find_optional_column(plan.exposure):
        raise DataError(
            f"The rates are per unit of {plan.exposure}, and the data has no such column. Add it, or name "
            "another in the same unit with exposure=."
        )
    if frequency_weights is None and (column := plan.frequency_weights):
        remedy = "Name the column with frequency_weights=, or pass frequency_weights=False"
        if not source.find_optional_column(column):
            raise DataError(
                f"The models counted each row {column} times, and the data has no such column. {remedy} if "
                "each row is one policy."
            )
        if exposure not in (None, plan.exposure):
            raise OptionError(
                f"{exposure} can be the exposure of one policy, or the total of the {column} policies in its "
                f"row. {remedy} if it is the total."
            )
        frequency_weights = column
    return PortfolioWeights(exposure or plan.exposure, frequency_weights or None)
