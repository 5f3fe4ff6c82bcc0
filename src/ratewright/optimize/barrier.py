"""The bounds of the linear predictor that an optimum can lie on, and the barrier loss that avoids them."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.families.base import Family, Loss
from ratewright.families.links import Link

# A mean is on a finite bound within this fraction of a typical mean's distance from it, and on an infinite
# bound beyond this multiple of a typical mean.
BOUND_TOLERANCE = 1e-7
INFINITE_MEAN_RATIO = 1e7


@dataclass(frozen=True)
class PredictorBound:
    """A finite linear predictor `eta` beyond which no mean is valid. A row within `margin` is on it."""

    eta: float
    margin: float


def snap_to_bounds(eta: FloatArray, bounds: tuple[PredictorBound, ...]) -> FloatArray:
    """Return `eta` with each value that is within a bound's margin set to that bound."""
    for bound in bounds:
        eta = np.where(np.abs(eta - bound.eta) <= bound.margin, bound.eta, eta)
    return eta


def find_attainable_bounds(family: Family, link: Link, typical_mean: float) -> tuple[PredictorBound, ...]:
    """Return the bounds of the linear predictor at which a row's deviance can be finite."""
    means = np.array(family.bounds, float)
    if np.isnan(link.mean(-np.ones(1))[0]):  # The link itself is undefined below zero.
        means[0] = max(means[0], 0.0)
    means = means[np.isfinite(link.link(means))]
    if not len(means):
        return ()
    y = means if family.reaches_bounds else np.full(len(means), typical_mean)
    means = means[np.isfinite(family.deviance(y, means))]
    inner_means = np.where(
        np.isinf(means), INFINITE_MEAN_RATIO * typical_mean, means + BOUND_TOLERANCE * (typical_mean - means)
    )
    eta = link.link(means)
    return tuple(map(PredictorBound, eta.tolist(), np.abs(link.link(inner_means) - eta).tolist()))


@dataclass(frozen=True)
class Barrier:
    """A loss that is infinite at `bounds`, and tends to the family's loss as `parameter` tends to 0.

    If responses can lie on a bound, only those rows' means can reach it, so each such response is moved
    `parameter` of the way to `typical_mean`. Otherwise the loss gains the logarithmic barrier
    -`parameter` `unit_loss` log(eta - bound).
    """

    family: Family
    link: Link
    bounds: tuple[PredictorBound, ...]
    typical_mean: float
    unit_loss: float
    parameter: float

    def __call__(self, y: FloatArray, eta: FloatArray) -> Loss:
        """Return each row's loss and its derivatives in `eta`."""
        if self.family.reaches_bounds:
            for mean in self.link.mean(np.array([bound.eta for bound in self.bounds])):
                y = np.where(y == mean, mean + self.parameter * (self.typical_mean - mean), y)
            return self.family.compute_linked_loss(self.link, y, eta)
        loss = self.family.compute_linked_loss(self.link, y, eta)
        weight = self.parameter * self.unit_loss
        slack = eta - self.bounds[0].eta
        curvature = weight / slack**2
        return Loss(
            loss.value - weight * np.log(slack),
            loss.gradient - weight / slack,
            loss.observed_information + curvature,
            loss.expected_information + curvature,
        )
