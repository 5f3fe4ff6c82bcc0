"""Link functions, with the derivatives that Newton's method needs."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice

# The central-difference step relative to eta, near the cube root of the machine epsilon.
_CURVATURE_STEP = 1e-5
# Beyond this many standard deviations, Mills' ratio is computed by `erfcx`, which cannot underflow.
_PROBIT_TAIL_START = 5
# The square of a larger hazard overflows.
_MAX_LOG_HAZARD = 300


class Link(ABC):
    """A link function eta = g(mu), which maps the mean to the linear predictor.

    To define a link, subclass this, set `name`, and implement `link`, `mean` and `slope`. Pass an instance as
    `link=`. The function must be monotone. The methods take and return float64 arrays with one value per row,
    and must not modify their arguments. A saved model records only `name`, so pass the instance again:
    ``rw.load(path, link=...)``.

    Attributes
    ----------
    name : str
        The name in summaries and saved files.
    takes_exposure : bool, default False
        Whether the log of exposure is a meaningful offset, so that the model accepts `exposure=`.
    is_probability_link : bool, default False
        Whether every mean lies between 0 and 1.
    ratio_name : str or None, default None
        What exp(coefficient) is called, such as "odds ratio", or None if it has no meaning.

    Examples
    --------
    >>> class Cauchit(Link):
    ...     name = "cauchit"
    ...     def link(self, mu): return np.tan(np.pi * (mu - 0.5))
    ...     def mean(self, eta): return 0.5 + np.arctan(eta) / np.pi
    ...     def slope(self, eta): return 1 / (np.pi * (1 + eta**2))
    >>> model = rw.glm("y ~ 1", {"y": [0, 1, 1, 1]}, family="binomial", link=Cauchit())
    >>> round(model.coefficients["estimate"][0], 6)
    1.0
    """

    name: str
    takes_exposure = False
    is_probability_link = False
    ratio_name: str | None = None

    @abstractmethod
    def link(self, mu: FloatArray) -> FloatArray:
        """Apply the link function.

        Parameters
        ----------
        mu : ndarray
            Means.

        Returns
        -------
        ndarray
            The linear predictors g(mu).
        """

    @abstractmethod
    def mean(self, eta: FloatArray) -> FloatArray:
        """Apply the inverse of the link function.

        Parameters
        ----------
        eta : ndarray
            Linear predictors.

        Returns
        -------
        ndarray
            The means, with NaN where `eta` is outside the range of the link.
        """

    @abstractmethod
    def slope(self, eta: FloatArray) -> FloatArray:
        """Return the first derivative of `mean`.

        Parameters
        ----------
        eta : ndarray
            Linear predictors.

        Returns
        -------
        ndarray
            d mu / d eta.
        """

    def curvature(self, eta: FloatArray) -> FloatArray:
        """Return the second derivative of `mean`.

        It affects only the speed of convergence, so this default, a central difference, is usually enough.

        Parameters
        ----------
        eta : ndarray
            Linear predictors.

        Returns
        -------
        ndarray
            d² mu / d eta².
        """
        step = _CURVATURE_STEP * np.abs(eta) + 1e-12  # It must be positive at eta = 0.
        return (self.slope(eta + step) - self.slope(eta - step)) / (2 * step)

    def convert_predictor(self, target: "Link", eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return ``target.link(self.mean(eta))``, and its first and second derivatives in `eta`.

        The built-in links override this with closed forms that stay accurate for means near a bound.
        """
        value = target.link(self.mean(eta))
        target_slope = target.slope(value)
        slope = self.slope(eta) / target_slope
        return value, slope, (self.curvature(eta) - target.curvature(value) * slope**2) / target_slope

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PowerLink(Link):
    """eta = mu ** exponent. Unless the exponent is 1 or -1, eta must be non-negative."""

    name: str
    exponent: float

    def link(self, mu: FloatArray) -> FloatArray:
        """Return mu ** exponent."""
        return mu**self.exponent

    def mean(self, eta: FloatArray) -> FloatArray:
        """Return eta ** (1 / exponent)."""
        mu = eta ** (1 / self.exponent)
        return mu if abs(self.exponent) == 1 else np.where(eta >= 0, mu, np.nan)

    def slope(self, eta: FloatArray) -> FloatArray:
        """Return d mu / d eta."""
        return eta ** (1 / self.exponent - 1) / self.exponent

    def curvature(self, eta: FloatArray) -> FloatArray:
        """Return d² mu / d eta²."""
        inverse = 1 / self.exponent
        return np.zeros_like(eta) if inverse == 1 else inverse * (inverse - 1) * eta ** (inverse - 2)

    def convert_predictor(self, target: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Convert `eta` to the scale of `target`, in closed form for the log link."""
        if target != LOG:
            return super().convert_predictor(target, eta)
        slope = (1 / self.exponent) / eta
        return np.log(eta) * (1 / self.exponent), slope, -slope / eta


@dataclass(frozen=True)
class LogLink(Link):
    """eta = log mu."""

    name = "log"
    takes_exposure = True
    ratio_name = "relativity"

    def link(self, mu: FloatArray) -> FloatArray:
        """Return log mu."""
        return np.log(mu)

    def mean(self, eta: FloatArray) -> FloatArray:
        """Return exp(eta)."""
        return np.exp(eta)

    slope = curvature = mean

    def convert_predictor(self, target: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Convert `eta` to the scale of `target`, in closed form for the logit link."""
        if target != LOGIT:
            return super().convert_predictor(target, eta)
        complement = -np.expm1(eta)  # 1 - mu
        return eta - np.log(complement), 1 / complement, np.exp(eta) / complement**2


@dataclass(frozen=True)
class LogitLink(Link):
    """eta = log(mu / (1 - mu))."""

    name = "logit"
    is_probability_link = True
    ratio_name = "odds ratio"

    def link(self, mu: FloatArray) -> FloatArray:
        """Return the log odds."""
        return np.asarray(np.log(mu) - np.log1p(-mu))

    def mean(self, eta: FloatArray) -> FloatArray:
        """Return the logistic function of eta."""
        return np.asarray(1 / (1 + np.exp(-eta)))

    def slope(self, eta: FloatArray) -> FloatArray:
        """Return mu (1 - mu), without the cancellation in 1 - mu."""
        return np.asarray(0.25 / np.cosh(eta / 2) ** 2)

    def curvature(self, eta: FloatArray) -> FloatArray:
        """Return mu (1 - mu) (1 - 2 mu)."""
        return -self.slope(eta) * np.tanh(eta / 2)


@dataclass(frozen=True)
class ProbitLink(Link):
    """eta is the standard normal quantile of mu."""

    name = "probit"
    is_probability_link = True

    def link(self, mu: FloatArray) -> FloatArray:
        """Return the normal quantile."""
        return np.asarray(special.ndtri(mu))

    def mean(self, eta: FloatArray) -> FloatArray:
        """Return the normal distribution function."""
        return np.asarray(special.ndtr(eta))

    def slope(self, eta: FloatArray) -> FloatArray:
        """Return the normal density."""
        return np.asarray(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi))

    def convert_predictor(self, target: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Convert `eta` to the scale of `target`. Log odds come from Mills' ratio of the smaller tail."""
        if target != LOGIT:
            return super().convert_predictor(target, eta)
        z = np.abs(eta)
        sign = np.copysign(1.0, eta)
        tail = special.ndtr(-z)
        mills_ratio = tail / self.slope(z)
        extreme_rows = np.flatnonzero(z > _PROBIT_TAIL_START)
        mills_ratio[extreme_rows] = special.erfcx(z[extreme_rows] / np.sqrt(2)) * np.sqrt(np.pi / 2)
        slope = 1 / (mills_ratio * (1 - tail))
        log_odds = np.log1p(-tail) - np.log(mills_ratio / np.sqrt(2 * np.pi)) + z**2 / 2
        return sign * log_odds, slope, sign * slope * (slope * (1 - 2 * tail) - z)


@dataclass(frozen=True)
class CLogLogLink(Link):
    """The complementary log-log link, eta = log(-log(1 - mu))."""

    name = "cloglog"
    takes_exposure = True
    is_probability_link = True
    ratio_name = "hazard ratio"

    def link(self, mu: FloatArray) -> FloatArray:
        """Return the log of the cumulative hazard."""
        return np.log(-np.log1p(-mu))

    def mean(self, eta: FloatArray) -> FloatArray:
        """Return 1 - exp(-exp(eta))."""
        return -np.expm1(-np.exp(eta))

    def slope(self, eta: FloatArray) -> FloatArray:
        """Return d mu / d eta."""
        return np.exp(eta - np.exp(eta))

    def convert_predictor(self, target: Link, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Convert `eta` to the scale of `target`. The log odds are log mu plus the hazard."""
        if target != LOGIT:
            return super().convert_predictor(target, eta)
        hazard = np.exp(np.minimum(eta, _MAX_LOG_HAZARD))
        mu = -np.expm1(-hazard)
        slope = np.where(mu > 0, hazard / mu, 1.0)
        return np.where(mu > 0, np.log(mu), eta) + hazard, slope, slope * (1 - slope * (1 - mu))


IDENTITY = PowerLink("identity", 1)
LOG = LogLink()
LOGIT = LogitLink()
LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        IDENTITY,
        LOG,
        LOGIT,
        ProbitLink(),
        CLogLogLink(),
        PowerLink("inverse", -1),
        PowerLink("inverse_squared", -2),
        PowerLink("sqrt", 0.5),
    )
}


def resolve_link(link: str | Link) -> Link:
    """Return the link for a `link=` argument, which is an instance or a name (R's spellings included)."""
    if isinstance(link, Link):
        return copy(link)  # A later change to the caller's instance must not leak in.
    if not isinstance(link, str):
        raise OptionError(f"link must be a name or an instance of a subclass of rw.Link, not {link!r}.")
    name = link.lower().replace("1/mu^2", "inverse_squared")
    check_choice("link", name, LINKS)
    return LINKS[name]
