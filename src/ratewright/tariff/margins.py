"""How far past the data a curve follows its models."""

import math
from collections.abc import Sequence

import numpy as np

from ratewright.core.rounding import find_round_number
from ratewright.rating.axes import AxisValues
from ratewright.tariff.components import TermFunction
from ratewright.tariff.variables import RatingVariable

# Extrapolation stops where the models' price has changed by this factor from the end of the data.
MAX_EXTRAPOLATION_FACTOR = 4.0
# A curve needs ever more points near a value at which it is undefined, as log(x) is at 0.
SHARE_TOWARDS_SINGULARITY = 0.8
# The cells of a surface grow with the product of its margins, and its corners lie far from any data.
SURFACE_MARGIN_SHARE = 0.1
INTEGER_SURFACE_MARGIN_SHARE = 0.5
# The margin above integers is at least this, so that a trend over two years prices the next two.
MIN_INTEGER_MARGIN = 2
# The share of the margin that may be given up for a rounder end.
_ROUNDING_SHARE = 0.1
_PROBE_COUNT = 200


def find_curve_limits(
    variable: RatingVariable, terms: Sequence[TermFunction], margin: float
) -> tuple[float, float]:
    """Return the first and last points of the variable's curve.

    Each lies past the data by `margin` times the distance from the mean to that end, so a long tail gets a
    wide margin. Data with no negative value gets no negative point.
    """
    summary = variable.summary
    assert summary
    variable_terms = [term for term in terms if variable.name in term.names]
    if any(sum(model_variable.is_curve for model_variable in term.variables) > 1 for term in variable_terms):
        margin *= INTEGER_SURFACE_MARGIN_SHARE if summary.is_integer else SURFACE_MARGIN_SHARE
    mean = summary.weighted_sum / summary.exposure if summary.exposure else summary.low
    lower = summary.low - margin * (mean - summary.low)
    upper = summary.high + max(
        margin * (summary.high - mean), MIN_INTEGER_MARGIN if summary.is_integer and margin else 0
    )
    return (
        _extend_limit(variable, variable_terms, summary.low, max(lower, 0.0) if summary.low >= 0 else lower),
        _extend_limit(variable, variable_terms, summary.high, upper),
    )


def _extend_limit(
    variable: RatingVariable, terms: Sequence[TermFunction], start: float, target: float
) -> float:
    """Return a round number from `start` towards `target`, up to which the price is finite and moderate."""
    x = np.linspace(start, target, _PROBE_COUNT)
    values_by_axis = {variable.name: AxisValues(x, "number")}
    effect = sum((term(values_by_axis, len(x)) for term in terms), np.zeros(len(x)))
    is_moderate = np.abs(effect - effect[0]) <= math.log(MAX_EXTRAPOLATION_FACTOR)
    finite_count = np.count_nonzero(np.logical_and.accumulate(np.isfinite(effect)))
    last_index = int(np.count_nonzero(np.logical_and.accumulate(is_moderate))) - 1
    if finite_count < len(x):
        last_index = min(last_index, int(SHARE_TOWARDS_SINGULARITY * finite_count))
    if last_index < 1 or target == start:
        return start
    end = float(x[last_index])
    direction = math.copysign(1, target - start)
    rounding_range = _ROUNDING_SHARE * min(abs(end - start), abs(end))
    limit = find_round_number(direction * end - rounding_range, direction * end)
    assert variable.summary
    return direction * (math.floor(limit) if variable.summary.is_integer else limit) + 0.0
