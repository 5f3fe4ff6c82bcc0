"""Another set of predictions for the same rows: from a model, a tariff, a column or a vector."""

from collections.abc import Callable
from operator import attrgetter
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.row_errors import RowErrors
from ratewright.evaluation.sorted_aggregates import SortedAggregates, aggregate_by_key_and_sum
from ratewright.formula.evaluation import require_numbers
from ratewright.io.data_source import BatchSource, DataSource
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk, gather_rows


@runtime_checkable
class Rater(Protocol):
    """What a tariff offers as a challenger. This layer does not import tariffs."""

    @property
    def columns(self) -> list[str]:
        """The columns that rating reads."""

    def rate(self, data: DataSource) -> FloatArray:
        """Return each row's rate."""


Challenger = Model | Rater | str | ArrayLike
_ColumnFunction = Callable[[PredictionChunk, FloatArray], list[FloatArray]]


def aggregate_with_challenger(
    model: Model, data: DataSource | None, other: Challenger, kind: str, compute_columns: _ColumnFunction
) -> SortedAggregates:
    """Aggregate what `compute_columns` makes of a chunk and the challenger's expected response."""
    check_choice("kind", kind, ["response", "rate"])
    if isinstance(other, Model):
        # Counts with an exposure and rates with weights are compared as rates.
        kind = "response" if other.parsed_formula.response == model.parsed_formula.response else "rate"
        if kind == "rate":
            _check_rates(model, other)
    elif isinstance(other, Rater):
        _check_rates(model)
        kind = "rate"
    columns, predict = _build_predict_function(other, kind, model.open_data(data))
    low, high = model.family.bounds
    limits = "".join(
        f", {side} {bound:g}" for side, bound in [("below", low), ("above", high)] if np.isfinite(bound)
    )
    message = (
        f"The challenger's prediction is missing{limits} or infinite in {ROWS_PLACEHOLDER}. Correct those."
    )

    def compute_checked_columns(chunk: PredictionChunk) -> tuple[list[FloatArray], RowErrors]:
        values = predict(chunk.columns)
        exposure = chunk.model_frame.exposure
        values = values * exposure if kind == "rate" and exposure is not None else values
        is_valid = np.isfinite(values) & (values >= low) & (values <= high)
        return compute_columns(chunk, values), chunk.columns.find_row_errors(message, ~is_valid)

    with model.configure_numerics():
        aggregates, errors = aggregate_by_key_and_sum(
            model.predict_chunks(data, passthrough_columns=columns), compute_checked_columns
        )
    errors.raise_errors()
    return aggregates


def _check_rates(*models: Model) -> None:
    if any(model.roles.may_hide_exposure for model in models):
        raise OptionError(
            "These two compare only as rates, but a model has an offset and no exposure=, so its rates are "
            "unknown. Refit it with exposure=, or give the challenger as a vector."
        )


def _build_predict_function(
    other: Challenger, kind: str, source: DataSource
) -> tuple[list[str], Callable[[ColumnBatch], FloatArray]]:
    """Return the columns that a challenger reads, and the function from a batch to its predictions."""
    if isinstance(other, Model):
        predictor = other.predictor
        per_exposure = kind == "rate"
        return predictor.list_columns(per_exposure=per_exposure), lambda batch: gather_rows(
            predictor.predict_chunks(BatchSource(batch), per_exposure=per_exposure), attrgetter("mean")
        )
    if isinstance(other, Rater):
        return other.columns, lambda batch: other.rate(BatchSource(batch))
    if isinstance(other, str):
        return [other], lambda batch: require_numbers(other, batch.columns[other], batch)
    try:
        values = np.asarray(other, np.float64)
    except (TypeError, ValueError) as error:
        raise OptionError("A challenger is a model, a tariff, a column's name or a vector.") from error
    # The source may be a subset, whose rows keep their indices in the full data.
    row_indices = np.concatenate(list(source.read_batches([]).map(attrgetter("row_index_array"))))
    if values.shape != row_indices.shape:
        raise DataError(
            f"The challenger has the shape {values.shape}, but the data has {len(row_indices):,} rows. "
            "Give one prediction for each row, in the data's order."
        )
    return [], lambda batch: values[np.searchsorted(row_indices, batch.row_index_array)]
