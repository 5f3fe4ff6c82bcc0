"""Families for amounts: Gaussian, lognormal, gamma and inverse Gaussian."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.execution.coding import sum_by_code
from ratewright.execution.jit import compile_kernel
from ratewright.families.base import POSITIVE_AMOUNT_REMEDY, Family, Loss, Tails
from ratewright.families.links import LOG
from ratewright.families.series import LOG_2PI, compute_stirling_error

# Integer weights up to this are grouped by value. It bounds the size of the table, and fits in uint16.
_MAX_GROUPED_WEIGHT = 1e4
# The floor of a gamma draw relative to its mean. With a very small shape, a draw can round to zero.
_MIN_RELATIVE_DRAW = 1e-290


def _compute_normal_tails(z: FloatArray) -> Tails:
    return Tails(special.ndtr(z), 0.0, special.ndtr(-z))


def _compute_normal_loss(residual: FloatArray) -> Loss:
    ones = np.ones(len(residual))
    return Loss(residual * residual / 2, residual, ones, ones)


def compute_power_loss(power: float, y: FloatArray, log_mu: FloatArray) -> Loss:
    """Return the loss mu^(2 - p) / (2 - p) + y mu^(1 - p) / (p - 1), for any variance power p but 1 and 2."""
    value, gradient, observed, expected = buffer = np.empty((4, len(log_mu)))
    np.multiply(log_mu, 2 - power, out=expected)
    np.multiply(log_mu, 1 - power, out=observed)
    np.exp(buffer[2:], out=buffer[2:])  # numpy's exp is several times as fast as a kernel's.
    observed *= y
    _finish_power_loss(float(power), value, gradient, observed, expected)
    return Loss(value, gradient, observed, expected)


@compile_kernel
def _finish_power_loss(
    power: float, value: FloatArray, gradient: FloatArray, observed: FloatArray, expected: FloatArray
) -> None:
    """Fill the loss in place, given y mu^(1 - power) in `observed` and mu^(2 - power) in `expected`."""
    mean_factor = 1 / (2 - power)
    response_factor = 1 / (power - 1)
    for i in range(len(value)):
        mean_part = expected[i]
        response_part = observed[i]
        value[i] = mean_part * mean_factor + response_part * response_factor
        gradient[i] = mean_part - response_part
        observed[i] = mean_part - (power - 1) * gradient[i]


@dataclass(frozen=True)
class Gaussian(Family):
    """y is normal with mean mu and variance phi / w."""

    name = "gaussian"
    default_link = "identity"
    power = 0.0

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return 1."""
        return np.ones_like(mu)

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return (y - mu)²."""
        return (y - mu) ** 2

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return (eta - y)² / 2 and its derivatives."""
        return _compute_normal_loss(eta - y)

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y."""
        return np.asarray((np.log(w / phi) - LOG_2PI) / 2)

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the normal tail probabilities."""
        return _compute_normal_tails((y - mu) * np.sqrt(w / phi))

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw normal responses."""
        return rng.normal(mu, np.sqrt(phi / w))


class PositiveFamily(Family):
    """A family of strictly positive amounts, whose loss is written in log mu."""

    working_link = LOG
    bounds = (0.0, np.inf)
    range_remedy = POSITIVE_AMOUNT_REMEDY


@dataclass(frozen=True)
class Lognormal(PositiveFamily):
    """log y is normal with mean log mu, so mu is the median. The likelihood is that of y itself."""

    name = "lognormal"

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu²."""
        return mu**2

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return log(y / mu)²."""
        return np.log(y / mu) ** 2

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return (eta - log y)² / 2 and its derivatives."""
        return _compute_normal_loss(eta - np.log(y))

    def compute_retransformation_factor(self, dispersion: float) -> float:
        """Return the ratio of the mean to the median, exp(phi / 2)."""
        return float(np.exp(dispersion / 2))

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y, which includes the Jacobian of log y."""
        return np.asarray((np.log(w / phi) - LOG_2PI) / 2 - np.log(y))

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the normal tail probabilities of log y."""
        return _compute_normal_tails(np.log(y / mu) * np.sqrt(w / phi))

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw lognormal responses."""
        return rng.lognormal(np.log(mu), np.sqrt(phi / w))


@dataclass(frozen=True)
class Gamma(PositiveFamily):
    """y is gamma with mean mu and shape w / phi."""

    name = "gamma"
    power = 2.0

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu²."""
        return mu**2

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return 2 (y / mu - 1 - log(y / mu))."""
        ratio = y / mu
        return 2 * (ratio - 1 - np.log(ratio))

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return eta + y exp(-eta) and its derivatives."""
        ratio = y * np.exp(-eta)
        return Loss(eta + ratio, 1 - ratio, ratio, np.ones(len(eta)))

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y, in saddle-point form."""
        shape = w / phi
        return np.asarray((np.log(shape) - LOG_2PI) / 2 - compute_stirling_error(shape) - np.log(y))

    def compute_sufficient_statistics(
        self, y: FloatArray, w: FloatArray, frequencies: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return one row for each integer weight, with the geometric mean of its responses.

        In `saturated`, phi interacts only with the weights, and claim counts have few distinct values.
        """
        codes = np.minimum(w, _MAX_GROUPED_WEIGHT).astype(np.uint16)
        if (codes != w).any():
            return y, w, frequencies
        code_count = int(codes.max(initial=0)) + 1
        counts = sum_by_code(codes, frequencies, code_count)[:, 1]
        log_sums = sum_by_code(codes, frequencies * np.log(y), code_count)[:, 1]
        weights = np.flatnonzero(counts)
        return np.exp(log_sums[weights] / counts[weights]), weights.astype(float), counts[weights]

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities, from the incomplete gamma function."""
        shape = w / phi
        return Tails(special.gammainc(shape, shape * y / mu), 0.0, special.gammaincc(shape, shape * y / mu))

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw gamma responses."""
        return np.asarray(np.maximum(rng.gamma(w / phi, mu * phi / w), _MIN_RELATIVE_DRAW * mu))


@dataclass(frozen=True)
class InverseGaussian(PositiveFamily):
    """y is inverse Gaussian with mean mu and shape w / phi."""

    name = "inverse_gaussian"
    power = 3.0

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu³."""
        return mu**3

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return (y / mu - 1)² / y."""
        return (y / mu - 1) ** 2 / y

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return y exp(-2 eta) / 2 - exp(-eta) and its derivatives."""
        return compute_power_loss(3, y, eta)

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y."""
        return np.asarray((np.log(w / phi) - LOG_2PI - 3 * np.log(y)) / 2)

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities. `erfcx` avoids the overflow of exp(2 w / (phi mu))."""
        scale = np.sqrt(w / (phi * y))
        z = scale * (y / mu - 1)
        reflection = np.exp(-z * z / 2) * special.erfcx(scale * (y / mu + 1) / np.sqrt(2)) / 2
        return Tails(special.ndtr(z) + reflection, 0.0, np.maximum(special.ndtr(-z) - reflection, 0))

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw inverse Gaussian responses."""
        return rng.wald(mu, w / phi)
