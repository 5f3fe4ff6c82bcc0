"""One chunk of rows under a fitted model: its linear predictor and the quantities derived from it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import ColumnBatch, DictionaryColumn, format_label
from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.row_errors import NO_ROW_ERRORS, RowErrors
from ratewright.design.matrix_encoder import CodedVariable
from ratewright.design.model_frame import ModelFrame
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family, Loss
from ratewright.families.links import Link
from ratewright.matrix.design_chunk import DesignChunk, Response
from ratewright.optimize.barrier import snap_to_bounds
from ratewright.optimize.solution import Estimates

# The number of a row's inputs that an error message shows.
MAX_REPORTED_INPUTS = 20


@dataclass(frozen=True)
class PredictionChunk:
    """One chunk of rows under a model. `Predictor` creates it, and each quantity is computed on first use.

    `mean_factor` converts the family's mu to the mean. `prior_variances` has, for each credibility term, its
    factors and its variance at an unseen level. A row with exposure but no valid prediction raises
    `UnpricedError` if `is_strict`, and is NaN otherwise.
    """

    model_frame: ModelFrame
    rows: DesignChunk
    estimates: Estimates
    family: Family
    link: Link
    mean_factor: float
    prior_variances: list[tuple[list[CodedVariable], float]]
    is_strict: bool

    @property
    def response(self) -> Response:
        """The response (a proportion, given trials), with its weights and offset."""
        return self.rows.response

    @property
    def prior_weights(self) -> FloatArray:
        """The prior weights, which are 1 if the model has none."""
        return self.response.fill_weights(self.response.prior_weights)

    @property
    def exposure(self) -> FloatArray:
        """Each row's exposure, else its weight, else 1."""
        return self.model_frame.effective_exposure

    @property
    def columns(self) -> ColumnBatch:
        """The passthrough columns, with the row indices."""
        return self.model_frame.passthrough

    @cached_property
    def eta(self) -> FloatArray:
        """The linear predictor with its offset: -inf at zero exposure, and possibly NaN at zero weight."""
        eta = self.estimates.compute_linear_predictor(self.rows.matrix.matvec)
        self._check_priced(
            np.isnan(eta),
            f"The fitted data cannot determine a prediction for {ROWS_PLACEHOLDER}: {{values}} is a "
            "combination that it does not cover. Merge levels or simplify the terms, and refit.",
        )
        if (offset := self.response.offset) is not None:
            eta += offset
            eta[offset == -np.inf] = -np.inf
        return snap_to_bounds(eta, self.estimates.active_bounds)

    @cached_property
    def mu(self) -> FloatArray:
        """The family's mu, which for the lognormal is the median."""
        mu = self.link.mean(self.eta)
        low = max(self.family.bounds[0], -sys.float_info.max)  # Finite bounds also exclude infinite means.
        high = min(self.family.bounds[1], sys.float_info.max)
        if len(mu) and not (mu.min() >= low and mu.max() <= high):
            is_invalid = ~((mu >= low) & (mu <= high))
            mu[is_invalid] = np.nan
            self._check_priced(
                is_invalid,
                f"The {self.link} link gives no valid {self.family.name} mean in {ROWS_PLACEHOLDER}, at "
                "{values}. Those rows lie beyond the fitted data: check or cap their values.",
            )
        return mu

    @property
    def mean(self) -> FloatArray:
        """The expected response."""
        return self.mu if self.mean_factor == 1 else self.mu * self.mean_factor

    @cached_property
    def unit_deviance(self) -> FloatArray:
        """Each row's deviance before its weights."""
        deviance = self.family.compute_linked_deviance(self.link, self.response.y, self.eta)
        return np.where(np.isnan(self.mu), np.nan, np.maximum(deviance, 0))

    @cached_property
    def loss(self) -> Loss:
        """The unit loss and its derivatives in eta, which are zero for a separated row."""
        loss = self.family.compute_linked_loss(self.link, self.response.y, self.eta)
        is_finite = np.isfinite(self.eta) & np.isfinite(loss.gradient)
        return loss if is_finite.all() else Loss(*(np.where(is_finite, part, 0.0) for part in loss))

    @cached_property
    def variance(self) -> FloatArray:
        """The variance of eta at unit dispersion."""
        variance = self.estimates.covariance.compute_row_variances(self.rows.matrix)
        for factors, prior_variance in self.prior_variances:
            is_unseen = np.zeros(len(variance), bool)
            for factor in factors:
                codes, level_indices = factor.look_up_codes(self.model_frame)
                is_unseen |= (level_indices == factor.code_count - 1)[codes]
            variance[is_unseen] += prior_variance
        return variance

    def compute_interval(self, error_scale: float, critical_value: float, on_link_scale: bool) -> FloatArray:
        """Return columns of estimate, standard error (by the delta method), lower limit and upper limit."""
        error = np.where(np.isfinite(self.eta), np.sqrt(self.variance) * error_scale, np.nan)
        limits = np.array([self.eta - critical_value * error, self.eta + critical_value * error])
        if on_link_scale:
            return np.column_stack([self.eta, error, *limits])
        slope = self.link.slope(self.eta)
        means = self.link.mean(limits)
        lower, upper = np.where(slope > 0, means, means[::-1])
        # A limit past the link's pole, or outside its range, leaves the mean unbounded on that side.
        low, high = (np.where(np.isfinite(error), bound, np.nan) for bound in self.family.bounds)
        lower = np.where(lower <= self.mu, np.maximum(lower, low), low)
        upper = np.where(upper >= self.mu, np.minimum(upper, high), high)
        return np.asarray(np.column_stack([self.mu, np.abs(slope) * error, lower, upper]) * self.mean_factor)

    def _check_priced(self, is_unpriced: BoolArray, message: str) -> None:
        if not (self.is_strict and is_unpriced.any()):
            return
        is_unpriced = is_unpriced & (fold_weights_into_exposure(self.model_frame).effective_exposure > 0)
        if is_unpriced.any():
            inputs = self.model_frame.inputs
            row = int(np.argmax(is_unpriced))
            values = {
                key: column.values[column.codes[row]] if isinstance(column, DictionaryColumn) else column[row]
                for key, column in inputs.columns.items()
            }
            labels = [f"{key} = {format_label(value)}" for key, value in values.items()]
            row_errors = inputs.find_row_errors(message, is_unpriced)
            raise UnpricedError(row_errors, ", ".join(labels[:MAX_REPORTED_INPUTS]))


class UnpricedError(DataError):
    """Rows of one chunk that have no prediction. `gather_rows` sums them over the chunks."""

    def __init__(self, row_errors: RowErrors, first_row_values: str) -> None:
        super().__init__(row_errors, first_row_values)

    def __str__(self) -> str:
        return str(self.args[0].format_messages()[0].replace("{values}", self.args[1]))


def fold_weights_into_exposure(frame: ModelFrame) -> ModelFrame:
    """Return an unweighted frame whose exposure is zero where a row has no exposure or no weight."""
    weights = frame.response.combined_weights
    if weights is None:
        return frame
    return replace(frame, response=Response(frame.response.y), exposure=frame.effective_exposure * weights)


def gather_rows(
    chunks: ChunkedDataset[PredictionChunk], function: Callable[[PredictionChunk], FloatArray]
) -> FloatArray:
    """Concatenate `function` of each chunk, or raise one DataError for the unpriced rows of all chunks."""

    def apply_function(chunk: PredictionChunk) -> FloatArray | UnpricedError:
        try:
            return function(chunk)
        except UnpricedError as error:
            return error

    results = list(chunks.map(apply_function))
    if errors := [result for result in results if isinstance(result, UnpricedError)]:
        row_errors = sum((error.args[0] for error in errors), NO_ROW_ERRORS)
        raise DataError(str(UnpricedError(row_errors, errors[0].args[1])))
    return np.concatenate([result for result in results if not isinstance(result, UnpricedError)])
