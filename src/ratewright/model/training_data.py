"""Checks that rows are the ones a model was fitted on, from the statistics that the fit already records.

Nothing is hashed at fit time for these checks, so they also hold for every saved file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import convert_to_floats
from ratewright.core.errors import DataError
from ratewright.design.data_summary import ValueRange, sum_rows_by_code
from ratewright.design.matrix_encoder import CodedVariable
from ratewright.design.model_frame import ModelFrame
from ratewright.design.terms.factor import Factor
from ratewright.execution.datasets import ChunkedDataset, merge_aggregates
from ratewright.model.fingerprint import ResponseFingerprint, compute_fingerprint
from ratewright.model.fit_result import FitResult
from ratewright.model.prediction import PredictionChunk
from ratewright.model.specification import Specification
from ratewright.optimize.separation import SEPARATION_TOLERANCE

# Relative difference of two copies of one number: a few times the rounding error of single precision,
# because a Float32 column that passes through CSV comes back as the nearest decimal.
VALUE_TOLERANCE = 2e-7
# Relative rounding error of a float64 sum whose terms are added in another order.
SUM_TOLERANCE = 1e-12
# Relative rounding error of each product in the linear predictor, with a margin for their sum.
PRODUCT_TOLERANCE = 2e-15


class ChangedDataError(DataError):
    """The rows are not those of the fit. `difference` describes the first mismatch."""

    def __init__(self, difference: str) -> None:
        super().__init__(difference)
        self.difference = difference

    def __str__(self) -> str:
        return (
            "The data has changed since the model was fitted. Refit it, or pass the data as new rows. "
            f"{self.difference}"
        )


@dataclass(frozen=True)
class TrainingSummary:
    """Statistics of some rows. They add up over chunks.

    `level_totals` has each factor's row count and exposure by level, and last for all unseen levels.
    `ranges` has each numeric variable's minimum and maximum.
    """

    fingerprint: ResponseFingerprint
    level_totals: dict[str, FloatArray]
    ranges: dict[str, ValueRange]

    def __add__(self, other: "TrainingSummary") -> "TrainingSummary":
        return TrainingSummary(
            self.fingerprint + other.fingerprint,
            merge_aggregates(self.level_totals, other.level_totals),
            merge_aggregates(self.ranges, other.ranges),
        )


def select_fitted_rows(frame: ModelFrame, per_exposure: bool) -> ModelFrame:
    """Return the frame as a fit reads it: exposure in the offset, and no rows of zero weight or exposure."""
    response = frame.response
    if per_exposure and frame.exposure is not None:
        other_offsets = 0.0 if response.offset is None else response.offset
        response = replace(response, offset=np.log(frame.exposure) + other_offsets)
    weights = response.combined_weights
    is_fitted = np.ones(len(response.y), bool) if weights is None else weights > 0
    if response.offset is not None:
        is_fitted &= response.offset > -np.inf
    if is_fitted.all():
        return replace(frame, response=response)
    return replace(
        frame,
        inputs=frame.inputs[is_fitted],
        response=response[is_fitted],
        exposure=None if frame.exposure is None else frame.exposure[is_fitted],
        passthrough=frame.passthrough[is_fitted],
    )


def make_summarizer(result: FitResult) -> Callable[[ModelFrame], TrainingSummary]:
    """Return a function from a model frame of fitted rows to its summary."""
    family = result.family
    factors = [CodedVariable(factor) for factor in result.design.factors]
    numeric_variables = result.design.numerics

    def summarize_frame(frame: ModelFrame) -> TrainingSummary:
        exposure = frame.effective_exposure
        level_totals: dict[str, FloatArray] = {}
        for factor in factors:
            codes, level_indices = factor.look_up_codes(frame)
            totals = np.zeros((factor.code_count + 1, 2))  # UNSEEN, which is -1, indexes the extra row.
            np.add.at(totals, level_indices, sum_rows_by_code(codes, frame, exposure, len(level_indices)))
            level_totals[factor.variable.label] = totals
        ranges = {}
        for variable in numeric_variables:
            values = convert_to_floats(frame.inputs.columns[variable.key])
            assert values is not None
            ranges[variable.label] = ValueRange(
                float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
            )
        return TrainingSummary(compute_fingerprint(frame, family)[0], level_totals, ranges)

    return summarize_frame


def check_summary(spec: Specification, result: FitResult, summary: TrainingSummary) -> None:
    """Raise `ChangedDataError` unless the row count, response, levels, ranges and exposure are the fit's."""
    if difference := next(_find_differences(spec, result, summary), None):
        raise ChangedDataError(difference)


def _find_differences(spec: Specification, result: FitResult, summary: TrainingSummary) -> Iterator[str]:
    actual = summary.fingerprint
    expected = result.fingerprint
    if actual.row_count != expected.row_count:
        yield f"The observation count is {actual.row_count:,}, and was {expected.row_count:,} in the fit."
    if actual.unordered_hash != expected.unordered_hash:
        yield "The response has different values."
    if actual.ordered_hash != expected.ordered_hash:
        yield "The response has the same values in a different row order."
    exposure_column = spec.exposure or spec.weights
    if exposure_column and not _is_close(actual.exposure, expected.exposure):
        yield (
            f"The total of {exposure_column} is {actual.exposure:,.10g}, and was "
            f"{expected.exposure:,.10g} in the fit."
        )
    for factor in result.design.factors:
        yield from _find_level_differences(factor, summary.level_totals[factor.label], exposure_column)
    for variable in result.design.numerics:
        bounds = summary.ranges[variable.label]
        tolerance = VALUE_TOLERANCE * max(abs(variable.low), abs(variable.high))
        if max(abs(bounds.low - variable.low), abs(bounds.high - variable.high)) > tolerance:
            yield (
                f"{variable.key} ranges from {bounds.low:.10g} to {bounds.high:.10g}, and ranged from "
                f"{variable.low:.10g} to {variable.high:.10g} in the fit."
            )


def _find_level_differences(factor: Factor, totals: FloatArray, exposure_column: str | None) -> Iterator[str]:
    row_counts, exposures = totals[: len(factor.levels)].T
    for index in np.flatnonzero(row_counts != factor.row_counts):
        yield (
            f"The row count of {factor.key} {factor.levels[index]!r} is {row_counts[index]:,.0f}, and was "
            f"{factor.row_counts[index]:,.0f} in the fit."
        )
    if exposure_column:
        for index in np.flatnonzero(~_is_close(exposures, np.array(factor.exposure))):
            yield (
                f"The total of {exposure_column} for {factor.key} {factor.levels[index]!r} is "
                f"{exposures[index]:,.10g}, and was {factor.exposure[index]:,.10g} in the fit."
            )


def _is_close(actual: FloatArray | float, expected: FloatArray | float) -> np.ndarray:
    return np.asarray(np.isclose(actual, expected, rtol=VALUE_TOLERANCE, atol=0))


def check_deviance(result: FitResult, chunks: ChunkedDataset[PredictionChunk]) -> None:
    """Raise `ChangedDataError` unless the coefficients give the fit's deviance on these rows.

    This detects what totals cannot: values that moved between rows, or that changed within their range.
    """
    if result.solution.estimates.separation_directions and chunks.sum_chunks(_count_ambiguous_rows) > 0:
        return  # The deviance cannot be reproduced even on the same rows.
    expected = result.solution.deviance
    try:
        actual = chunks.sum_chunks(lambda chunk: chunk.response.sum_weighted(chunk.unit_deviance))
    except DataError as error:
        raise ChangedDataError("The coefficients give no valid mean for some rows.") from error
    excess = abs(actual - expected) - SUM_TOLERANCE * expected
    if excess <= 0:
        return
    variance, bias = chunks.sum_chunks(_estimate_rounding_error)
    if not (np.isfinite(actual) and excess <= np.sqrt(variance) + bias):
        raise ChangedDataError(
            f"The deviance is {actual:,.12g}, and was {expected:,.12g} in the fit, so a rating variable, "
            "exposure, weight or offset differs in some rows."
        )


def _count_ambiguous_rows(chunk: PredictionChunk) -> int:
    """Count the rows for which rounding can decide whether a separating direction makes eta infinite."""
    matrix = chunk.rows.matrix.to_absolute()
    magnitudes = np.max(
        [matrix.matvec(np.abs(direction)) for direction in chunk.estimates.separation_directions], axis=0
    )
    return int(np.count_nonzero(PRODUCT_TOLERANCE * magnitudes > SEPARATION_TOLERANCE))


def _estimate_rounding_error(chunk: PredictionChunk) -> tuple[float, float]:
    """Return the variance and bias of the deviance when each row's linear predictor is rounded.

    An error e in the linear predictor adds w (2 e gradient + e^2 information) to the deviance.
    """
    eta = np.where(np.isfinite(chunk.eta), np.abs(chunk.eta), 0.0)
    magnitude = chunk.rows.matrix.to_absolute().matvec(np.abs(chunk.estimates.beta))
    # Under a ratio link, a relative error in the exposure is an absolute error in the linear predictor.
    exposure_error = 1.0 if chunk.link.ratio_name else 0.0
    error = VALUE_TOLERANCE * (eta + exposure_error) + PRODUCT_TOLERANCE * magnitude
    first_order = chunk.response.apply_weights(2 * error * chunk.loss.gradient)
    return float(first_order @ first_order), chunk.response.sum_weighted(
        error**2 * chunk.loss.expected_information
    )
