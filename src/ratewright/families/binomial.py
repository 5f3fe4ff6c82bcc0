"""Families for events. y is the proportion of w trials in which the event happened."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.families.base import Family, Loss, Tails, is_fractional
from ratewright.families.links import LOGIT
from ratewright.families.series import LOG_2PI, compute_stirling_error

# Stands in for infinite log odds, so that a certain and correct prediction has deviance 0, not 0 * inf.
_MAX_LOG_ODDS = 1e300


@dataclass(frozen=True)
class QuasiBinomial(Family):
    """Proportions with variance phi mu (1 - mu) / w, and no likelihood."""

    name = "quasibinomial"
    default_link = "logit"
    working_link = LOGIT
    bounds = (0.0, 1.0)
    reaches_bounds = True
    is_discrete = True
    takes_trials = True
    range_remedy = "Give 0 or 1, a proportion with weights=, or a count of successes no greater than trials=."

    def variance(self, mu: FloatArray) -> FloatArray:
        """Return mu (1 - mu)."""
        return mu * (1 - mu)

    def deviance(self, y: FloatArray, mu: FloatArray) -> FloatArray:
        """Return 2 (y log(y / mu) + (1 - y) log((1 - y) / (1 - mu)))."""
        return self.compute_working_deviance(y, LOGIT.link(mu))

    def compute_working_deviance(self, y: FloatArray, eta: FloatArray) -> FloatArray:
        """Return the unit deviance from the log odds."""
        deviance = 2 * self.loss(y, np.clip(eta, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)).value
        deviance[deviance >= 1e-10 * _MAX_LOG_ODDS] = np.inf  # Undo the clipping.
        interior_rows = np.flatnonzero(~self.is_on_bound(y))
        y = y[interior_rows]
        deviance[interior_rows] += 2 * (y * np.log(y) + (1 - y) * np.log1p(-y))
        return deviance

    def loss(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return log(1 + exp(eta)) - y eta, from the odds of the rarer outcome, which cannot overflow."""
        odds = np.exp(-np.abs(eta))
        larger_probability = 1 / (1 + odds)
        smaller_probability = odds * larger_probability
        classification_error = (eta > 0) - y
        gradient = classification_error + smaller_probability * (1 - 2.0 * (eta > 0))
        variance = smaller_probability * larger_probability
        return Loss(np.log1p(odds) + classification_error * eta, gradient, variance, variance)

    def has_fractional_count(self, y: FloatArray, w: FloatArray) -> BoolArray:
        """Return True for each row whose successes or trials are not an integer."""
        return is_fractional(w * y) | is_fractional(w)


@dataclass(frozen=True)
class Binomial(QuasiBinomial):
    """w·y is binomial with w trials and probability mu."""

    name = "binomial"
    estimates_dispersion = False

    def saturated(self, y: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Return the log-probability at mu = y, in saddle-point form."""
        error = (
            compute_stirling_error(w) - compute_stirling_error(w * y) - compute_stirling_error(w * (1 - y))
        )
        return error - (np.log(w * y * (1 - y)) + LOG_2PI) / 2

    def tails(self, y: FloatArray, mu: FloatArray, w: FloatArray, phi: float) -> Tails:
        """Return the tail probabilities, from the incomplete beta function."""
        successes = np.rint(w * y)
        failures = np.rint(w * (1 - y))
        return Tails(
            below=np.where(successes > 0, special.betaincc(successes, failures + 1, mu), 0.0),
            mass=np.exp(self.compute_log_density(y, mu, w, 1)),
            above=np.where(failures > 0, special.betainc(successes + 1, failures, mu), 0.0),
        )

    def sample(self, rng: np.random.Generator, mu: FloatArray, w: FloatArray, phi: float) -> FloatArray:
        """Draw proportions of successes."""
        return rng.binomial(np.rint(w).astype(np.int64), mu) / w
