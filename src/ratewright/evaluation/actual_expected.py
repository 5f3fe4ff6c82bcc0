"""Actual against expected: the five sums behind it, and their table of rates."""

import numpy as np
from scipy import special

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.display import DisplayFrame
from ratewright.core.option_checks import check_fraction
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

# The index of the policy count in `compute_row_totals`.
POLICY_COUNT_INDEX = 4


def compute_row_totals(chunk: PredictionChunk) -> list[FloatArray]:
    """Return each row's exposure, actual, expected, variance at unit dispersion, and policy count."""
    response = chunk.response
    mean = chunk.mean
    columns = response.fill_weights(chunk.model_frame.exposure), response.y, mean, chunk.family.variance(mean)
    return [*map(response.apply_weights, columns), response.fill_weights(response.frequency_weights)]


def compute_response_dispersion(model: Model) -> float:
    """Return Var(y) / V(mean). Where mu is a median, the fit's dispersion is that of log y."""
    factor = model.family.compute_retransformation_factor(model.dispersion)
    return model.dispersion if factor == 1 else factor**2 - 1


def build_actual_expected_table(
    model: Model,
    totals: FloatArray,
    labels: list[str] | None = None,
    level: float = 0.95,
    is_suppressed: BoolArray | None = None,
) -> DisplayFrame:
    """Return rates from sums of `compute_row_totals`, with an interval for the actual.

    Without `labels`, the bins are numbered. The bins in `is_suppressed` show only their exposure.
    """
    check_fraction("level", level)
    exposure, actual, expected, variance = totals[:POLICY_COUNT_INDEX]
    variance = variance * compute_response_dispersion(model)
    tail_probability = (1 - level) / 2
    low, high = model.family.bounds
    with np.errstate(all="ignore"):
        if low == 0:
            # Garwood's (1936) Poisson interval, in claims of the size that gives the model's variance.
            claim_size = variance / expected
            lower = np.where(
                actual > 0, claim_size * special.gammaincinv(actual / claim_size, tail_probability), 0.0
            )
            upper = claim_size * special.gammaincinv(actual / claim_size + 1, 1 - tail_probability)
            upper = upper if model.roles.exposure_column else np.minimum(upper, high * exposure)
        else:
            lower, upper = actual + np.outer([1, -1], special.ndtri(tail_probability) * np.sqrt(variance))
        rates = {"actual": actual, "expected": expected, "lower": lower, "upper": upper}
        differences = {"ratio": actual / expected, "residual": (actual - expected) / np.sqrt(variance)}
        columns = {name: total / exposure for name, total in rates.items()} | differences
        columns["std_error"] = np.sqrt(variance) / exposure
    if is_suppressed is not None:
        columns = {name: np.where(is_suppressed, np.nan, values) for name, values in columns.items()}
    first_column = {"bin": np.arange(1, len(exposure) + 1)} if labels is None else {"level": labels}
    return DisplayFrame({**first_column, "exposure": exposure, **columns}, nan_to_null=True)
