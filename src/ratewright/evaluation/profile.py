"""The profile likelihood of theta or the Tweedie power."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.display import Displayable, DisplayBlock, Heading, LabelledValues, format_value
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_fraction
from ratewright.core.progress import track_progress
from ratewright.evaluation.comparability import check_model
from ratewright.families.base import ShapedFamily
from ratewright.model.model import Model
from ratewright.model.profile_intervals import compute_profile_distance, find_profile_limit

# The default grid has this many points, and spans twice the interval.
GRID_POINT_COUNT = 17
# The search moves in steps of the Wald half-width on the transformed scale: at most this, or this if it is 0.
MAX_STEP = 1.0
DEFAULT_STEP = 0.1


@dataclass(frozen=True, repr=False)
class Profile(Displayable):
    """The result of `rw.profile`.

    Attributes
    ----------
    parameter : str
        "theta" or "power".
    estimate : float
        Its maximum-likelihood estimate.
    lower, upper : float
        The limits of its likelihood-ratio interval.
    level : float
        The confidence level of that interval.
    table : polars.DataFrame
        The parameter's values, the maximised `loglik` at each, and its `drop` from the maximum.
    """

    parameter: str
    estimate: float
    lower: float
    upper: float
    level: float
    table: pl.DataFrame

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the estimate, the interval and the table, for display."""
        limits = f"{format_value(self.lower)} to {format_value(self.upper)}"
        statistics: LabelledValues = {"Estimate": self.estimate, f"{self.level:.0%} interval": limits}
        return [Heading(f"Profile likelihood of {self.parameter}"), statistics, self.table]


def profile(model: Model, values: Sequence[float] | None = None, level: float = 0.95) -> Profile:
    """Refit at each of several values of theta or the power, and find the likelihood-ratio interval.

    Parameters
    ----------
    model : Model
        A negative binomial or Tweedie model, with its training rows.
    values : list of float, optional
        The values to tabulate. The default is a grid around the interval.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    Profile
        The estimate, its interval and the table of log-likelihoods.

    Raises
    ------
    OptionError
        If the family has no theta or power, or `level` or one of `values` is out of range.

    Examples
    --------
    >>> policies = rw.datasets.motor(20_000)
    >>> model = rw.glm("claims ~ area", policies, family="negative_binomial", exposure="exposure")
    >>> result = rw.profile(model)
    >>> result.lower < model.family.theta < result.upper
    True
    """
    check_model(model)
    check_fraction("level", level)
    family = model.family
    formula = model.parsed_formula
    if not isinstance(family, ShapedFamily):
        raise OptionError(
            f"The {family.name} family has no theta or power to profile. For the coefficients, use "
            'model.confidence_intervals(method="profile").'
        )
    name = family.shape.name
    context = model.create_fit_context()
    best = (
        model.result
        if model.shape_interval
        else context.fit(formula, model.result, family.with_shape(None, True))
    )
    assert best.shape and best.family.shape and best.family.shape.value
    max_loglik = Model(model.spec, best).loglik
    estimate = best.family.shape.value
    response_scale = max(1.0, best.fingerprint.response_total / model.n_obs)
    critical_drop = special.ndtri((1 + level) / 2) ** 2 / 2
    ends = {
        family.transform_shape(end, response_scale): end
        for end in family.get_shape_search_range(response_scale)[1:]
    }
    center, *wald_limits = (
        family.transform_shape(x, response_scale) for x in (estimate, best.shape.lower, best.shape.upper)
    )
    step_size = min(MAX_STEP, max(abs(end - center) for end in wald_limits)) or DEFAULT_STEP
    logliks = {estimate: max_loglik}

    def compute_value(steps: float) -> float:
        coordinate = float(np.clip(center + steps * step_size, min(ends), max(ends)))
        return ends.get(coordinate) or family.inverse_transform_shape(coordinate, response_scale)

    def compute_loglik(value: float) -> float:
        if value not in logliks:
            report(format_value(value))
            fixed = family.with_shape(value, False)
            if fixed.to_named_family() is not fixed:
                raise OptionError(f"A profile needs values inside the range; {value:g} is another family.")
            logliks[value] = Model(model.spec, context.fit(formula, best, fixed)).loglik
        return logliks[value]

    def compute_distance(steps: float) -> float:
        drop = max_loglik - compute_loglik(compute_value(steps))
        # A penalised fit does not maximise the likelihood, so a refit can exceed it.
        return compute_profile_distance((max(drop, 0) if best.penalty_result else drop) / critical_drop)

    with track_progress(f"Profiling {name}") as report:
        # One step past each end, where `compute_value` returns the end itself without rounding.
        bounds = {-1: (center - min(ends)) / step_size + 1, 1: (max(ends) - center) / step_size + 1}
        limit_steps = [
            find_profile_limit(compute_distance, side, name, bound) for side, bound in bounds.items()
        ]
        half_width = max((abs(x) for x in limit_steps if abs(x) not in bounds.values()), default=2.0)
        values = (
            [compute_value(x * half_width) for x in np.linspace(-2, 2, GRID_POINT_COUNT)]
            if values is None
            else values
        )
        grid = np.unique(np.asarray(values, float)).tolist()
        table = pl.DataFrame({name: grid, "loglik": list(map(compute_loglik, grid))})
    lower, upper = sorted(map(compute_value, limit_steps))
    return Profile(
        name, estimate, lower, upper, level, table.with_columns(drop=max_loglik - pl.col("loglik"))
    )
