"""The standard error of a held-out total, from its spread over folds, buckets or rows."""

from typing import Literal

import numpy as np

from ratewright.core.arrays import FloatArray


def compute_standard_error(
    totals: FloatArray,
    weights: FloatArray,
    units: Literal["folds", "buckets", "rows"],
    mean: FloatArray | None = None,
) -> FloatArray:
    """Return the standard error of the sum of `totals` over the last axis, which has one entry a unit.

    With residuals = totals - weights * mean, and `count` units of non-zero weight, the variance is:

    - "folds": sum(weights) * sum(residuals² / weights) / (count - 1), which is glmnet's `cvsd`;
    - "buckets": sum(residuals²) * count / (count - 1), the cluster-robust variance;
    - "rows": sum(residuals² / weights), where a row is `weights` identical observations.

    `mean` is per unit of weight, and defaults to sum(totals) / sum(weights).
    """
    if mean is None:
        mean = totals.sum(axis=-1) / weights.sum()
    squares = (totals - np.multiply.outer(mean, weights)) ** 2
    if units != "buckets":
        squares /= weights
    count = int(np.count_nonzero(weights))
    degrees_of_freedom = max(count - 1, 1)
    scales = {"folds": weights.sum() / degrees_of_freedom, "buckets": count / degrees_of_freedom, "rows": 1.0}
    return np.asarray(np.sqrt(scales[units] * squares.sum(axis=-1)))


def average_folds(deviances: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each candidate's deviance per unit of weight, infinite if undefined, and its standard error.

    `deviances` has shape (candidates, folds), and `weights` has each fold's total weight.
    """
    means = deviances.sum(axis=-1) / weights.sum()
    errors = compute_standard_error(deviances, weights, "folds") / weights.sum()
    return np.where(np.isnan(means), np.inf, means), errors
