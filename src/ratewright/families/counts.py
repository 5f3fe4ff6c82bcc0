"""Families for claim counts. With prior weights, they describe the count w·y."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import OptionError
from ratewright.families.base import Family, Loss, ShapedFamily, ShapeParameter, Tails
from ratewright.families.links import LOG
from ratewright.families.series import LOG_2PI, compute_stirling_error

# Stands in for an infinite theta. The same formulas then give the Poisson limit to the last digit.
_MAX_THETA = 1e60
# The same for the incomplete beta function, which is inaccurate for larger arguments.
_MAX_THETA_IN_TAILS = 1e15


class CountFamily(Family):
    """A family of non-negative counts, whose loss is written in log mu."""

    working_link = LOG
    bounds = (0.0, np.inf)
    reaches_bounds = True
    is_discrete = True
    range_remedy = "Correct or remove them."


@dataclass(frozen=True)
class QuasiPoisson(CountFamily):
    """Counts with variance phi mu / w, and no likelihood."""

    name = "quasipoisson"
    power = 1.0

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu."""
        return mu

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return 2 (y log(y / mu) - (y - mu)). The logarithm is taken only for rows with claims."""
        deviance = 2 * mu
        positive_rows = np.flatnonzero(y > 0)
        y = y[positive_rows]
        mu = mu[positive_rows]
        deviance[positive_rows] = 2 * (y * np.log(y / mu) - (y - mu))
        return deviance

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return exp(eta) - y eta and its derivatives."""
        mu = np.exp(eta)
        return Loss(mu - y * eta, mu - y, mu, mu)


@dataclass(frozen=True)
class Poisson(QuasiPoisson):
    """w·y is Poisson with mean w·mu."""

    name = "poisson"
    estimates_dispersion = False

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-probability at mu = y, in saddle-point form."""
        return -compute_stirling_error(w * y) - (np.log(w * y) + LOG_2PI) / 2

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities, from the incomplete gamma function."""
        count = np.rint(w * y)
        return Tails(
            below=np.where(count > 0, special.gammaincc(count, w * mu), 0.0),
            mass=np.exp(self.compute_log_density(y, mu, w, 1)),
            above=special.gammainc(count + 1, w * mu),
        )

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw counts per unit of weight."""
        return rng.poisson(w * mu) / w


@dataclass(frozen=True)
class NegativeBinomial(CountFamily, ShapedFamily):
    """Overdispersed counts, with variance mu + mu² / theta.

    It is the Poisson distribution with a gamma-distributed mean. With prior weights, w·y is negative binomial
    with mean w·mu and size w·theta. `Family` documents the methods that a subclass can override.

    Parameters
    ----------
    theta : float, optional
        The shape of the gamma distribution. Infinity gives the Poisson limit. By default the fit estimates it
        by maximum likelihood, as for ``family="negative_binomial"``, and `model.family.theta` has the result.
    estimated : bool, default False
        Whether `theta` is an estimate, which counts in AIC and which a refit estimates again. A fit sets it.

    Raises
    ------
    OptionError
        If `theta` is not a positive number.

    Examples
    --------
    >>> float(NegativeBinomial(theta=2).variance(np.array(4.0)))
    12.0
    >>> print(rw.glm("y ~ 1", {"y": [0, 0, 1, 7]}, family=NegativeBinomial(theta=2)).family)
    negative_binomial (theta 2, fixed)
    """

    theta: float | None = None
    estimated: bool = field(default=False, kw_only=True)

    name = "negative_binomial"
    estimates_dispersion = False

    def __post_init__(self) -> None:
        if self.theta is not None:
            if not (isinstance(self.theta, int | float | np.number) and self.theta > 0):
                raise OptionError(f"theta must be a positive number, not {self.theta!r}.")
            object.__setattr__(self, "theta", float(self.theta))

    @property
    def _finite_theta(self) -> float:
        return min(self._shape_value, _MAX_THETA)

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu + mu² / theta."""
        return mu + mu**2 / self._finite_theta

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return 2 (y log(y / mu) - (y + theta) log((y + theta) / (mu + theta)))."""
        theta = self._finite_theta
        deviance = 2 * theta * np.log1p(mu / theta)
        positive_rows = np.flatnonzero(y > 0)
        y = y[positive_rows]
        mu = mu[positive_rows]
        deviance[positive_rows] = 2 * (y * np.log(y / mu) - (y + theta) * np.log1p((y - mu) / (mu + theta)))
        return np.asarray(deviance)

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return (y + theta) log(1 + mu / theta) - y eta and its derivatives."""
        theta = self._finite_theta
        mu = np.exp(eta)
        overdispersion = mu * (1 / theta)
        y_plus_theta = y + theta
        mean_to_variance = 1 / (1 + overdispersion)
        expected = mu * mean_to_variance
        return Loss(
            value=y_plus_theta * np.log1p(overdispersion) - y * eta,
            gradient=(mu - y) * mean_to_variance,
            observed_information=expected * mean_to_variance * y_plus_theta * (1 / theta),
            expected_information=expected,
        )

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-probability at mu = y, in saddle-point form."""
        count = w * y
        shape = w * self._finite_theta
        error = (
            compute_stirling_error(count + shape)
            - compute_stirling_error(count)
            - compute_stirling_error(shape)
        )
        return np.asarray(error - (np.log(count * (1 + count / shape)) + LOG_2PI) / 2)

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities, from the incomplete beta function."""
        theta = min(self._shape_value, _MAX_THETA_IN_TAILS)
        count = np.rint(w * y)
        probability = mu / (mu + theta)
        return Tails(
            below=np.where(count > 0, special.betaincc(count, w * theta, probability), 0.0),
            mass=np.exp(self.compute_log_density(y, mu, w, 1)),
            above=special.betainc(count + 1, w * theta, probability),
        )

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw counts per unit of weight from the gamma-Poisson mixture."""
        return rng.poisson(rng.gamma(w * self._finite_theta, mu / self._finite_theta)) / w

    @property
    def shape(self) -> ShapeParameter:
        """The parameter theta."""
        return ShapeParameter("theta", self.theta, self.estimated or self.theta is None)

    def transform_shape(self, value: float, response_scale: float) -> float:
        """Return log(1 + response_scale / theta), which is 0, and smooth, at the Poisson limit."""
        return float(np.log1p(response_scale / value))

    def inverse_transform_shape(self, coordinate: float, response_scale: float) -> float:
        """Return the theta whose `transform_shape` is `coordinate`."""
        return float(response_scale / np.expm1(coordinate)) if coordinate > 0 else np.inf

    def get_shape_search_range(self, response_scale: float) -> tuple[float, float, float]:
        """Return the initial theta, the Poisson limit and the smallest theta."""
        return 2.0, np.inf, 1e-8

    def describe_shape_at_limit(self) -> str:
        """Return the warning for a theta at its lower limit or at infinity."""
        if self._shape_value < 1:
            return "theta is at its lower limit: a few rows hold nearly all the claims. Check those rows."
        return (
            "theta is unbounded: the counts are not overdispersed, so the best negative binomial is the "
            "Poisson limit. Use the poisson family, or quasipoisson if they are under-dispersed."
        )
