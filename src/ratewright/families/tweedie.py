"""The Tweedie family: a Poisson number of gamma claims, for pure premium."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import NoLikelihoodError, OptionError
from ratewright.families.base import POSITIVE_AMOUNT_REMEDY, Family, Loss, ShapedFamily, ShapeParameter, Tails
from ratewright.families.continuous import Gamma, Gaussian, InverseGaussian, compute_power_loss
from ratewright.families.counts import Poisson
from ratewright.families.links import LOG
from ratewright.families.series import (
    LOG_2PI,
    TERMS_PER_STANDARD_DEVIATION,
    compute_stirling_error,
    sum_tweedie_series,
)

_FAMILIES_BY_POWER: dict[float | None, Family] = {
    family.power: family for family in (Gaussian(), Poisson(), Gamma(), InverseGaussian())
}
# Below this power, claims are of nearly one size, and the density has a mode near each multiple of it.
_MIN_UNIMODAL_POWER = 1.1
# The Poisson probability beyond this many standard deviations is below the machine epsilon.
_TAIL_STANDARD_DEVIATIONS = 9
_MAX_TAIL_TERMS = 2000


@dataclass(frozen=True)
class Tweedie(ShapedFamily):
    """Amounts with variance phi mu ** power / w.

    For a power between 1 and 2, the response is the sum of a Poisson number of gamma claims, and may be zero.
    `Family` documents the methods that a subclass can override.

    Parameters
    ----------
    power : float, optional
        0, or from 1 to 10. Powers 0, 1, 2 and 3 give the Gaussian, Poisson, gamma and inverse Gaussian
        families. Other powers above 2 have no likelihood. By default the fit estimates a power from 1.01 to
        1.99 by maximum likelihood, as for ``family="tweedie"``, and `model.family.power` has the result.
    estimated : bool, default False
        Whether `power` is an estimate, which counts in AIC and which a refit estimates again. A fit sets it.

    Raises
    ------
    OptionError
        If `power` is not a number in that range.

    Examples
    --------
    >>> float(Tweedie(power=1.5).variance(np.array(4.0)))
    8.0
    >>> print(rw.glm("y ~ 1", {"y": [0, 0, 120, 75]}, family=Tweedie(power=1.5)).family)
    tweedie (power 1.5, fixed)
    """

    power: float | None = None
    estimated: bool = field(default=False, kw_only=True)

    name = "tweedie"
    working_link = LOG
    bounds = (0.0, np.inf)

    def __post_init__(self) -> None:
        if (power := self.power) is not None:
            if not (isinstance(power, int | float | np.number) and (power == 0 or 1 <= power <= 10)):
                raise OptionError(
                    f"power must be 0, or from 1 to 10, not {power!r}. Pure premium is near 1.5."
                )
            object.__setattr__(self, "power", float(power))

    def to_named_family(self) -> Family:
        """Return the named family for powers 0, 1, 2 and 3, or else this one."""
        return _FAMILIES_BY_POWER.get(self.power, self)

    @property
    def reaches_bounds(self) -> bool:  # type: ignore[override]
        """Whether the response may be zero, as it may for powers below 2."""
        return self.power is None or self.power < 2

    @property
    def range_remedy(self) -> str:  # type: ignore[override]
        """The advice in the error for a response outside `bounds`."""
        return "Correct or remove them." if self.reaches_bounds else POSITIVE_AMOUNT_REMEDY

    @property
    def is_multimodal(self) -> bool:
        """Whether the power is so near 1 that the density has several modes."""
        return self._shape_value < _MIN_UNIMODAL_POWER

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu ** power."""
        return mu**self._shape_value

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return 2 (y^(2-p) / ((1-p) (2-p)) - y mu^(1-p) / (1-p) + mu^(2-p) / (2-p)), for the power p."""
        return self.compute_working_deviance(y, np.log(mu))

    def compute_working_deviance(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        """Return the unit deviance from log mu, in a form that does not cancel near powers 1 and 2."""
        p = self._shape_value
        deviance = np.exp((2 - p) * eta) * (2 / (2 - p))
        positive_rows = np.flatnonzero(y > 0)
        log_y = np.log(y[positive_rows])
        log_ratio = eta[positive_rows] - log_y
        difference = np.expm1((2 - p) * log_ratio) / (2 - p) - np.expm1((1 - p) * log_ratio) / (1 - p)
        deviance[positive_rows] = 2 * np.exp((2 - p) * log_y) * difference
        return np.asarray(deviance)

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return mu^(2-p) / (2-p) + y mu^(1-p) / (p-1) and its derivatives, for the power p."""
        return compute_power_loss(self._shape_value, y, eta)

    def _compute_compound_parameters(
        self, mu: FloatArray, w: FloatArray, phi: float
    ) -> tuple[FloatArray, float]:
        """Return the Poisson rate of claims, and the gamma shape alpha of one claim."""
        p = self._shape_value
        if not 1 < p < 2:
            raise NoLikelihoodError(
                f"A Tweedie power of {p:g} has no likelihood here. Use one between 1 and 2, or 0, 1, 2 "
                "or 3, or compare by rw.cross_validate."
            )
        return w * np.exp((2 - p) * np.log(mu)) / (phi * (2 - p)), (2 - p) / (p - 1)

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y, by summing the series over the number of claims."""
        return sum_tweedie_series(*self._compute_compound_parameters(y, w, phi))[0] - np.log(y)

    def sum_saturated_derivatives(
        self, y: FloatArray, w: FloatArray, frequencies: FloatArray, phi: float
    ) -> FloatArray:
        """Return the sum of `saturated` and its derivatives in log phi, from one pass over the series."""
        value, slope, curvature = sum_tweedie_series(*self._compute_compound_parameters(y, w, phi))
        return np.array([(frequencies * values).sum() for values in (value - np.log(y), -slope, curvature)])

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities, as a Poisson mixture of gamma tails.

        The sum covers the claim counts that are likely given either the mean or the observed amount.
        """
        rate, alpha = self._compute_compound_parameters(mu, w, phi)
        below = np.where(y > 0, np.exp(-rate), 0.0)
        above = np.where(y > 0, 0.0, -np.expm1(-rate))
        observed_rate = self._compute_compound_parameters(np.where(y > 0, y, mu), w, phi)[0]
        min_rate = np.minimum(rate, observed_rate)
        max_rate = np.maximum(rate, observed_rate)
        count = np.maximum(1, np.floor(min_rate - _TAIL_STANDARD_DEVIATIONS * np.sqrt(min_rate)))
        max_count = max_rate + _TAIL_STANDARD_DEVIATIONS * np.sqrt(max_rate) + 15  # Small rates are skewed.
        exact_stride = np.sqrt(min_rate / (1 + alpha)) / TERMS_PER_STANDARD_DEVIATION
        stride = np.maximum(1, np.floor(np.maximum(exact_stride, (max_count - count) / _MAX_TAIL_TERMS)))
        rows = np.flatnonzero(y > 0)
        while len(rows):
            j = count[rows]
            mean = rate[rows]
            divergence = j * np.log(j / mean) + mean - j
            mass = stride[rows] * np.exp(-compute_stirling_error(j) - (np.log(j) + LOG_2PI) / 2 - divergence)
            scaled_amount = y[rows] / mu[rows] * mean * alpha
            below[rows] += mass * special.gammainc(j * alpha, scaled_amount)
            above[rows] += mass * special.gammaincc(j * alpha, scaled_amount)
            count[rows] += stride[rows]
            rows = rows[count[rows] <= max_count[rows]]
        return Tails(below, np.where(y > 0, 0.0, np.exp(-rate)), above)

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw a Poisson number of gamma claims for each row, and return their sum."""
        rate, alpha = self._compute_compound_parameters(mu, w, phi)
        return rng.gamma(rng.poisson(rate) * alpha, np.where(rate > 0, mu / (rate * alpha), 0))

    @property
    def shape(self) -> ShapeParameter:
        """The variance power."""
        return ShapeParameter("power", self.power, self.estimated or self.power is None)

    def transform_shape(self, value: float, response_scale: float) -> float:
        """Return the logit of power - 1."""
        return float(np.log((value - 1) / (2 - value)))

    def inverse_transform_shape(self, coordinate: float, response_scale: float) -> float:
        """Return the power whose `transform_shape` is `coordinate`."""
        return float(1 + special.expit(coordinate))

    def get_shape_search_range(self, response_scale: float) -> tuple[float, float, float]:
        """Return the initial, lowest and highest powers."""
        return 1.5, 1.01, 1.99

    def describe_shape_at_limit(self) -> str:
        """Return the warning for a power at either limit, which names the limiting family."""
        power = self._shape_value
        alternative = "poisson or quasipoisson" if power < 1.5 else "gamma"
        return f"The power stopped at {power:.3g}, the end of its range. Try the {alternative} family."
