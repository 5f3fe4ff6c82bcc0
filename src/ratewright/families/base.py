"""The interface of a family.

Throughout the package, y is the response, mu its mean, eta a linear predictor, w the prior weight and phi the
dispersion. Every log-density has the form

    log f(y; mu) = saturated(y, w, phi) - w deviance(y, mu) / (2 phi).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.errors import NoLikelihoodError, OptionError
from ratewright.families.links import IDENTITY, Link

POSITIVE_AMOUNT_REMEDY = (
    "Correct any negative amounts. Policies with no claims do not belong in a severity model. If you also "
    "remove nil claims (claims that cost 0), the frequency model must count only the claims with a cost, or "
    'the tariff needs Tariff.from_models(..., claims_without_cost="nil"); otherwise the premium is too high. '
    "To keep the zeros, use the tweedie family with a power below 2."
)
# Central-difference steps that balance truncation against rounding: relative to mu, and in log phi.
_VARIANCE_STEP = 1e-6
_LOG_DISPERSION_STEP = 1e-3
# A count computed from a rate that was rounded to six digits is within this relative error of an integer.
_COUNT_RELATIVE_TOLERANCE = 1e-5
_COUNT_MAX_TOLERANCE = 1e-2


class Loss(NamedTuple):
    """The loss of each row, and its derivatives with respect to a linear predictor.

    Attributes
    ----------
    value : ndarray
        Half the unit deviance, less any function of y alone. NaN where the mean is invalid.
    gradient : ndarray
        The first derivative.
    observed_information, expected_information : ndarray
        The second derivative, and its expectation over y.
    """

    value: FloatArray
    gradient: FloatArray
    observed_information: FloatArray
    expected_information: FloatArray


class Tails(NamedTuple):
    """Tail probabilities of each row. All three are given, so that each is accurate when it is small.

    Attributes
    ----------
    below, mass, above : ndarray
        P(Y < y), P(Y = y) and P(Y > y).
    """

    below: FloatArray
    mass: FloatArray | float
    above: FloatArray


@dataclass(frozen=True)
class ShapeParameter:
    """A parameter of the variance function, such as theta or the Tweedie power.

    Attributes
    ----------
    name : str
        The name of the option that fixes it.
    value : float or None
        None until it has been estimated.
    estimated : bool
        Whether a fit estimates it.
    """

    name: str
    value: float | None
    estimated: bool


class Family(ABC):
    """A distribution of the response, with variance phi V(mu) / w.

    To define a family, subclass this, set `name` (and `bounds`, unless any mean is valid), and implement
    `variance` and `deviance`. Pass an instance as `family=`. These methods are optional:

    - `saturated` gives the model a likelihood, and so an AIC;
    - `tails` gives it quantile residuals;
    - `sample` lets it be simulated;
    - `loss`, with `working_link`, makes the fit faster.

    The methods take and return float64 arrays with one value per row, and must not modify their arguments.
    A saved model holds no code, so pass the instance again: ``rw.load(path, family=...)``.

    Attributes
    ----------
    name : str
        The name in summaries and saved files.
    bounds : tuple of float, default (-inf, inf)
        The mean lies strictly between these.
    reaches_bounds : bool, default False
        Whether the response may equal a bound, as a count may be 0.
    default_link : str, default "log"
        The link of a model that specifies none.
    working_link : Link, default identity
        The link on whose scale `loss` is written. Other links are converted to it by the chain rule.
    estimates_dispersion : bool, default True
        False if phi is fixed at 1.
    is_discrete : bool, default False
        Whether w·y is a count, so that the likelihood is a probability and not a density.
    takes_trials : bool, default False
        Whether the model accepts `trials=`.
    power : float or None, default None
        The exponent, if the variance function is ``mu ** power``.
    range_remedy : str
        The advice in the error for a response outside `bounds`.

    Examples
    --------
    >>> class Quartic(Family):
    ...     name = "quartic"
    ...     bounds = (0, np.inf)
    ...     def variance(self, mu): return mu**4
    ...     def deviance(self, y, mu): return 1 / (3 * y**2) + 2 * y / (3 * mu**3) - 1 / mu**2
    >>> model = rw.glm("y ~ 1", {"y": [1.0, 2.0, 6.0]}, family=Quartic())
    >>> model.predict().round(6).tolist()
    [3.0, 3.0, 3.0]
    """

    name: str
    bounds: tuple[float, float] = (-np.inf, np.inf)
    reaches_bounds = False
    default_link = "log"
    working_link: Link = IDENTITY
    estimates_dispersion = True
    is_discrete = False
    takes_trials = False
    power: float | None = None
    range_remedy = "Correct or remove them, or choose another family."

    @abstractmethod
    def variance(self, mu: FloatArray) -> FloatArray:
        """Return the variance function V(mu).

        Parameters
        ----------
        mu : ndarray
            Means within `bounds`.

        Returns
        -------
        ndarray
            The variance at unit weight and dispersion.
        """

    @abstractmethod
    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return the unit deviance, twice the integral of (y - m) / V(m) over m from mu to y.

        Parameters
        ----------
        y, mu : ndarray
            Responses and means.

        Returns
        -------
        ndarray
            The unweighted deviance of each row, which is 0 where y equals mu.
        """

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density at mu = y, with every constant.

        Parameters
        ----------
        y : ndarray
            Responses. Those on a bound are not passed, because their saturated log-density is 0.
        w : ndarray
            Prior weights.
        phi : float
            The dispersion.

        Returns
        -------
        ndarray
            The log-density of each row.

        Raises
        ------
        NoLikelihoodError
            Unless a subclass implements it.
        """
        raise NoLikelihoodError(
            f"The {self.name} family has no likelihood, so it has no AIC. Compare such models with "
            'rw.compare(..., criterion="qaic"), rw.anova or rw.cross_validate, or fit a family with '
            "a likelihood (negative_binomial for overdispersed counts)."
        )

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities of each response.

        Parameters
        ----------
        y, mu, w : ndarray
            Responses, means and prior weights.
        phi : float
            The dispersion.

        Returns
        -------
        Tails
            P(Y < y), P(Y = y) and P(Y > y), as a `ratewright.families.base.Tails`.

        Raises
        ------
        NoLikelihoodError
            Unless a subclass implements it.
        """
        raise NoLikelihoodError(
            f"The {self.name} family has no distribution function. Use deviance residuals."
        )

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw one response for each row.

        Parameters
        ----------
        rng : numpy.random.Generator
            The only source of randomness.
        mu, w : ndarray
            Means and prior weights.
        phi : float
            The dispersion.

        Returns
        -------
        ndarray
            The responses.

        Raises
        ------
        NoLikelihoodError
            Unless a subclass implements it.
        """
        raise NoLikelihoodError(f"The {self.name} family has no distribution to simulate from.")

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return half the unit deviance and its derivatives on the scale of `working_link`.

        This default assumes that `working_link` is the identity, and differentiates `variance` numerically.

        Parameters
        ----------
        y : ndarray
            Responses.
        eta : ndarray
            ``working_link.link(mu)``.

        Returns
        -------
        Loss
            The value, gradient, and observed and expected information, as a `ratewright.families.base.Loss`.
        """
        mu = np.where((eta > self.bounds[0]) & (eta < self.bounds[1]), eta, np.nan)
        variance = self.variance(mu)
        step = _VARIANCE_STEP * np.abs(mu) + 1e-100  # It must be positive at mu = 0.
        log_variance_slope = (self.variance(mu + step) - self.variance(mu - step)) / (2 * step * variance)
        gradient = (mu - y) / variance
        observed = 1 / variance - gradient * log_variance_slope
        return Loss(self.deviance(y, mu) / 2, gradient, observed, 1 / variance)

    def compute_linked_loss(self, link: Link, y: FloatArray, eta: FloatArray) -> Loss:
        """Return `loss` with derivatives in the linear predictor `eta` of `link`, by the chain rule."""
        if link == self.working_link:
            return self.loss(y, eta)
        working_eta, slope, curvature = link.convert_predictor(self.working_link, eta)
        value, gradient, observed, expected = self.loss(y, working_eta)
        squared_slope = slope * slope
        return Loss(
            value, gradient * slope, observed * squared_slope + gradient * curvature, expected * squared_slope
        )

    def to_working_scale(self, link: Link, eta: FloatArray) -> FloatArray:
        """Convert a linear predictor of `link`, which may be infinite, to the scale of `working_link`."""
        if link == self.working_link:
            return eta
        working_eta = link.convert_predictor(self.working_link, eta)[0]
        is_finite = np.isfinite(eta)
        if is_finite.all():
            return working_eta
        return np.where(is_finite, working_eta, self.working_link.link(link.mean(eta)))

    def compute_working_deviance(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        """Return the unit deviance from the scale of `working_link`, which is accurate near a bound."""
        return self.deviance(y, self.working_link.mean(eta))

    def compute_linked_deviance(self, link: Link, y: FloatArray, eta: FloatArray) -> FloatArray:
        """Return the unit deviance at the linear predictor `eta` of `link`, which may be infinite."""
        return self.compute_working_deviance(y, self.to_working_scale(link, eta))

    def compute_log_density(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-density of each row, with every constant."""
        is_interior = ~self.is_on_bound(y)
        log_density = -w * self.deviance(y, mu) / (2 * phi)
        log_density[is_interior] += self.saturated(y[is_interior], w[is_interior], phi)
        return log_density

    def compute_sufficient_statistics(
        self, y: FloatArray, w: FloatArray, frequencies: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return (y, w, frequencies), shortened if possible, with the same sum of `saturated` at all phi."""
        return y, w, frequencies

    def sum_saturated_derivatives(
        self, y: FloatArray, w: FloatArray, frequencies: FloatArray, phi: float
    ) -> FloatArray:
        """Return the sum of `saturated` over the rows, and its first two derivatives in log phi."""
        step = _LOG_DISPERSION_STEP
        lower, center, upper = (
            np.sum(frequencies * self.saturated(y, w, phi * np.exp(shift))) for shift in (-step, 0, step)
        )
        return np.array([center, (upper - lower) / (2 * step), (upper - 2 * center + lower) / step**2])

    def compute_retransformation_factor(self, dispersion: float) -> float:
        """Return the expected response as a multiple of mu."""
        return 1.0

    def is_out_of_range(self, y: FloatArray) -> BoolArray:
        """Return True for each response that the family cannot produce."""
        lower, upper = self.bounds
        return (y < lower) | (y > upper) if self.reaches_bounds else (y <= lower) | (y >= upper)

    def is_on_bound(self, y: FloatArray) -> BoolArray:
        """Return True for each response on a bound, where the saturated model has probability 1."""
        lower, upper = self.bounds
        return np.asarray(y == lower if np.isinf(upper) else (y == lower) | (y == upper))

    def has_fractional_count(self, y: FloatArray, w: FloatArray) -> BoolArray:
        """Return True for each row whose count is not an integer, and so has no probability."""
        return is_fractional(w * y)

    def to_named_family(self) -> "Family":
        """Return the simpler built-in family that equals this one, or else this one."""
        return self

    @property
    def is_unbounded_count(self) -> bool:
        """Whether the response is a count, such as a number of claims, and not a proportion."""
        return self.is_discrete and self.bounds[1] > 1

    @property
    def is_multimodal(self) -> bool:
        """Whether the density has several modes, so that the likelihood of phi may have several maxima."""
        return False

    @property
    def shape(self) -> ShapeParameter | None:
        """The parameter of the variance function, if there is one."""
        return None

    def __str__(self) -> str:
        shape = self.shape
        if shape is None or shape.value is None:
            return self.name
        return f"{self.name} ({shape.name} {shape.value:.5g}, {'estimated' if shape.estimated else 'fixed'})"


class ShapedFamily(Family):
    """A family with a shape parameter, which a fit can estimate by profile likelihood.

    The search runs on a transformed scale, on which the profile is nearly quadratic. The transform may depend
    on `response_scale`, a typical non-zero response. A subclass stores the parameter in the attribute named
    `shape.name`, beside `estimated`.
    """

    @property
    @abstractmethod
    def shape(self) -> ShapeParameter:
        """The parameter of the variance function."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Validate the value of the shape parameter."""

    def with_shape(self, value: float | None, estimated: bool) -> Self:
        """Return this family with another value of its shape parameter."""
        family = object.__new__(type(self))  # A user's subclass may have another constructor.
        vars(family).update(vars(self) | {self.shape.name: value, "estimated": estimated})
        family.__post_init__()
        return family

    @abstractmethod
    def transform_shape(self, value: float, response_scale: float) -> float:
        """Map a value of the shape parameter to the scale of the search."""

    @abstractmethod
    def inverse_transform_shape(self, coordinate: float, response_scale: float) -> float:
        """Map a coordinate of the search to a value of the shape parameter."""

    @abstractmethod
    def get_shape_search_range(self, response_scale: float) -> tuple[float, float, float]:
        """Return the initial value, and the values at the lowest and highest coordinates."""

    @abstractmethod
    def describe_shape_at_limit(self) -> str:
        """Return the warning for an estimate at a limit of the search range."""

    @property
    def _shape_value(self) -> float:
        if self.shape.value is None:
            raise OptionError(f"This {self.name} family has no {self.shape.name} yet. Give one, or fit it.")
        return self.shape.value


def is_fractional(values: FloatArray) -> BoolArray:
    """Return True for each value that differs from an integer by more than the rounding of a rate."""
    tolerance = np.minimum(_COUNT_RELATIVE_TOLERANCE * (1 + values), _COUNT_MAX_TOLERANCE)
    return np.asarray(np.abs(values - np.rint(values)) > tolerance)
