"""Checks of the family's variance: its level where the dispersion is fixed, and otherwise its trend."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.evaluation.diagnostics.finding import (
    SIGNIFICANCE_LEVEL,
    Finding,
    compute_two_sided_p_value,
    format_p_value,
)
from ratewright.evaluation.dispersion import has_poisson_variance, run_dispersion_test
from ratewright.evaluation.labels import get_response_name
from ratewright.execution.datasets import ChunkedDataset
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk
from ratewright.model.residuals import compute_residuals

# Tests on squared residuals converge slowly to the normal, so they get a stricter level.
SQUARED_RESIDUAL_LEVEL = SIGNIFICANCE_LEVEL / 10
# The smallest relative change in variance, per standard deviation of the fitted values, that is reported.
MIN_VARIANCE_TREND = 0.08


class _ResidualRegression(NamedTuple):
    """Squared Pearson residuals over their mean, regressed on x: log mu, or mu if it can be negative."""

    mean_std_error: float
    slope: float
    slope_std_error: float
    x_std: float


def check_variance(model: Model, chunks: ChunkedDataset[PredictionChunk]) -> Iterator[Finding]:
    """Run the test of dispersion or of variance trend that suits the model's family."""
    family = model.family
    if family.takes_trials and not (model.roles.trials or model.roles.weights):
        return  # The mean of a Bernoulli response fixes its variance.
    response = get_response_name(model)
    ratio = model.pearson_chi2 / model.df_residual
    pearson = f"Pearson's statistic is {ratio:.2f} times its degrees of freedom"
    if family.estimates_dispersion:
        yield from _check_variance_trend(model, chunks)
    elif has_poisson_variance(family):
        if (test := run_dispersion_test(model, chunks, SIGNIFICANCE_LEVEL)).family != "poisson":
            effect = "small, and AIC favours too many terms" if test.statistic > 0 else "large"
            yield Finding(
                "dispersion",
                response,
                test.verdict,
                f"The dispersion test gives z = {test.statistic:.1f} ({format_p_value(test.p_value)}). "
                f"{pearson}.",
                f'Standard errors are too {effect}. Refit with family="{test.family}".',
            )
    else:
        # The standard error is the larger of those at the assumed and the observed dispersion.
        std_error = _regress_squared_residuals(chunks).mean_std_error * max(ratio, 1)
        if (p_value := compute_two_sided_p_value((ratio - 1) / std_error)) < SQUARED_RESIDUAL_LEVEL:
            quasi_family = "quasibinomial" if family.takes_trials else "quasipoisson"
            yield Finding(
                "dispersion",
                response,
                f"{response} is {'over' if ratio > 1 else 'under-'}dispersed for the {family.name} family.",
                f"{pearson} ({format_p_value(p_value)}).",
                f"Standard errors are off by a factor of {ratio**0.5:.2f}. "
                f'Refit with family="{quasi_family}".',
            )


def _check_variance_trend(model: Model, chunks: ChunkedDataset[PredictionChunk]) -> Iterator[Finding]:
    _, slope, std_error, x_std = _regress_squared_residuals(chunks)
    p_value = compute_two_sided_p_value(slope / std_error)
    if p_value < SQUARED_RESIDUAL_LEVEL and abs(slope) * x_std > MIN_VARIANCE_TREND:
        hint = (
            f"A variance power near {model.family.power + slope:.1f} would fit. "
            if model.family.power
            else ""
        )
        yield Finding(
            "variance",
            get_response_name(model),
            f"The variance rises {'faster' if slope > 0 else 'more slowly'} with the mean than the "
            f"{model.family.name} family assumes.",
            f"Squared Pearson residuals change by {slope * x_std:+.0%} for each standard deviation of the "
            f"fitted values ({format_p_value(p_value)}).",
            f"{hint}See rw.plot.mean_variance(model), and compare other families with rw.compare.",
        )


def _regress_squared_residuals(chunks: ChunkedDataset[PredictionChunk]) -> _ResidualRegression:
    def compute_columns(chunk: PredictionChunk) -> tuple[FloatArray, FloatArray, FloatArray]:
        x = np.log(chunk.mu) if chunk.family.bounds[0] == 0 else chunk.mu
        copies = chunk.response.fill_weights(chunk.response.frequency_weights) * np.isfinite(x)
        return copies, np.where(copies > 0, x, 0.0), compute_residuals(chunk, "pearson") ** 2

    def sum_columns(chunk: PredictionChunk) -> FloatArray:
        copies, x, squares = compute_columns(chunk)
        return np.array([copies.sum(), copies @ x, copies @ squares])

    n, x_total, square_total = chunks.sum_chunks(sum_columns)

    def sum_moments(chunk: PredictionChunk) -> FloatArray:
        copies, x, squares = compute_columns(chunk)
        x = x - x_total / n
        y = squares / (square_total / n) - 1
        return np.asarray(np.array([x * x, x * y, y * y, (x * y) ** 2]) @ copies)

    xx, xy, yy, xxyy = chunks.sum_chunks(sum_moments)
    # Squares are so skewed that either the model-based or the robust standard error can be far too small.
    return _ResidualRegression(
        np.sqrt(max(yy, 2 * n)) / n, xy / xx, np.sqrt(max(xxyy, xx * yy / n)) / xx, np.sqrt(xx / n)
    )
