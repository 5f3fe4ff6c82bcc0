"""Stirling's error and the Tweedie series, in forms that stay accurate for large arguments.

References
----------
Loader (2000), "Fast and accurate computation of binomial probabilities", for the saddle-point form.
Dunn and Smyth (2005), "Series evaluation of Tweedie exponential dispersion model densities".
"""

import math

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.execution.jit import compile_kernel

LOG_2PI = math.log(2 * math.pi)
# With this many points per standard deviation, the trapezoidal rule on a Gaussian is exact to rounding.
TERMS_PER_STANDARD_DEVIATION = 1.5
# From here, five terms of Stirling's series are exact to rounding.
_MIN_ASYMPTOTIC_ARGUMENT = 15
# Below this claim count, the part of a term that does not depend on the rate is tabulated.
_TABLE_LENGTH = 128
# A term this far below the largest, in logs, is below the machine epsilon.
_LOG_TERM_CUTOFF = 36
_MAX_TERMS_PER_DIRECTION = 1000


@compile_kernel
def _compute_stirling_error(x: float) -> float:
    if x < _MIN_ASYMPTOTIC_ARGUMENT:
        return math.lgamma(x + 1) - (x + 0.5) * math.log(x) + x - LOG_2PI / 2
    r = 1 / (x * x)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x


@compile_kernel
def _fill_stirling_errors(x: FloatArray, out: FloatArray) -> None:
    previous = error = -1.0
    for i in range(len(x)):
        if x[i] != previous:  # Consecutive counts and weights are usually equal.
            previous = x[i]
            error = _compute_stirling_error(previous)
        out[i] = error


def compute_stirling_error(x: FloatArray) -> FloatArray:
    """Return log x! minus Stirling's approximation, (x + 1/2) log x - x + log(2 pi) / 2."""
    out = np.empty(len(x))
    _fill_stirling_errors(np.array(x, np.float64), out)
    return out


@compile_kernel
def _sum_series_terms(
    rates: FloatArray, log_rates: FloatArray, alpha: float, table: FloatArray, out: FloatArray
) -> None:
    """Sum each row's terms outwards from the count nearest to its rate, by a streaming log-sum-exp.

    The rows of `out` receive the log of the largest term, the sum relative to that term, and the mean and
    variance of count - rate with the terms as weights. `table` is scratch space.
    """
    for j in range(1, _TABLE_LENGTH):
        table[j] = (
            -_compute_stirling_error(float(j))
            - _compute_stirling_error(j * alpha)
            - (1 + alpha) * (j * math.log(j) - j)
        )
    for i in range(len(rates)):
        rate = rates[i]
        center = float(max(1, round(rate))) if rate < 1e15 else rate  # `round` returns an int64.
        # The terms are nearly Gaussian in the count, with variance rate / (1 + alpha).
        stride = max(1.0, np.floor(math.sqrt(rate / (1 + alpha)) / TERMS_PER_STANDARD_DEVIATION))
        max_log_term = total = first_moment = second_moment = 0.0
        for direction in range(2):
            for step in range(direction, _MAX_TERMS_PER_DIRECTION):
                shift = stride * (-step if direction else step)
                count = center + shift
                if count < 1:
                    break
                excess = (center - rate) + shift
                if count < _TABLE_LENGTH:
                    log_term = table[int(count)] + (1 + alpha) * (count * log_rates[i] - rate)
                else:
                    x = excess / rate
                    if abs(x) < 1e-3:  # The Taylor series of the other branch, which would cancel.
                        divergence = excess * x * (1 / 2 - x * (1 / 6 - x * (1 / 12 - x * (1 / 20 - x / 30))))
                    else:
                        divergence = count * math.log1p(x) - excess
                    log_term = (
                        -_compute_stirling_error(count)
                        - _compute_stirling_error(count * alpha)
                        - (1 + alpha) * divergence
                    )
                if step == 0:
                    max_log_term = log_term
                elif log_term > max_log_term:  # Near power 1, a neighbour of the center can be far larger.
                    rescaling = math.exp(max_log_term - log_term)
                    max_log_term = log_term
                    total *= rescaling
                    first_moment *= rescaling
                    second_moment *= rescaling
                elif not log_term > max_log_term - _LOG_TERM_CUTOFF:
                    break
                term = math.exp(log_term - max_log_term) if log_term < max_log_term else 1.0
                total += term
                first_moment += term * excess
                second_moment += term * excess * excess
        out[0, i] = max_log_term
        out[1, i] = total * stride
        out[2, i] = first_moment / total
        out[3, i] = second_moment / total - (first_moment / total) ** 2


def sum_tweedie_series(rates: FloatArray, alpha: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return log(y f(y)) at mu = y, and its first two derivatives in log rate.

    f is the density of a Poisson(rate) sum of gamma variables of shape `alpha`. With s for Stirling's error,
    the term for j claims is

        sqrt(alpha) / (2 pi) * exp(-s(j) - s(j alpha) - (1 + alpha) (j log(j / rate) + rate - j)).
    """
    max_log_term, total, mean_excess, variance = out = np.empty((4, len(rates)))
    _sum_series_terms(np.array(rates, np.float64), np.log(rates), alpha, np.empty(_TABLE_LENGTH), out)
    value = max_log_term + np.log(total) + math.log(alpha) / 2 - LOG_2PI
    return value, (1 + alpha) * mean_excess, (1 + alpha) * ((1 + alpha) * variance - rates)
