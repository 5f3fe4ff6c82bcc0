"""Whether counts vary more than a Poisson allows and, if so, in which way."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from ratewright.core.arrays import FloatArray
from ratewright.core.display import Displayable, DisplayBlock, Heading, format_value
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_fraction
from ratewright.evaluation.comparability import check_model
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk


@dataclass(frozen=True, repr=False, eq=False)
class DispersionTest(Displayable):
    """The result of `rw.dispersion_test`.

    Attributes
    ----------
    family : str
        The family to use: "poisson", "quasipoisson" or "negative_binomial".
    statistic : float
        The larger in magnitude of the two z statistics. It is negative for under-dispersion.
    p_value : float
        Its two-sided p-value, with a Bonferroni correction for the two tests.
    dispersion, theta : float
        Moment estimates for the quasi-Poisson and the negative binomial.
    table : polars.DataFrame
        The `variance`, `statistic` and `p_value` of each alternative `family`.
    """

    family: str
    statistic: float
    p_value: float
    dispersion: float
    theta: float
    table: pl.DataFrame

    @property
    def verdict(self) -> str:
        """The conclusion, in a sentence."""
        if self.family == "poisson":
            return "The counts vary as a Poisson allows."
        if self.family == "quasipoisson":
            side = "overdispersed" if self.statistic > 0 else "under-dispersed"
            return f"The counts are {side}: their variance is about {self.dispersion:.3g} times the mean."
        return f"The counts are overdispersed, and more so at higher means: theta is about {self.theta:.3g}."

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the table and the verdict, for display."""
        return [Heading("Dispersion test"), self.table, f'{self.verdict} Use family="{self.family}".']


def has_poisson_variance(family: Family) -> bool:
    """Return whether a family is of counts whose variance is proportional to the mean."""
    return family.is_discrete and family.power == 1


def dispersion_test(model: Model, level: float = 0.05) -> DispersionTest:
    """Test a Poisson fit against variances of phi·mu (quasi-Poisson) and mu + mu²/theta (negative binomial).

    These are Cameron and Trivedi's (1990) regressions of ((y - mu)² - y) / mu on 1 and on mu.

    Parameters
    ----------
    model : Model
        A Poisson or quasi-Poisson model, with its training rows.
    level : float, default 0.05
        The significance level below which another family is recommended.

    Returns
    -------
    DispersionTest
        Both tests, and the family to use.

    Raises
    ------
    OptionError
        If the model has another family or no residual degrees of freedom, or `level` is not between 0 and 1.

    Examples
    --------
    >>> formula = "claims ~ area + ns(age, df=3)"
    >>> model = rw.glm(formula, rw.datasets.motor(50_000), family="poisson", exposure="exposure")
    >>> rw.dispersion_test(model).family
    'negative_binomial'
    """
    check_model(model)
    check_fraction("level", level)
    if not has_poisson_variance(model.family):
        raise OptionError(
            f"The dispersion test starts from a Poisson fit, not a {model.family.name} one. "
            'For counts, pass model.update(family="poisson"); for other families, use rw.diagnose.'
        )
    if model.df_residual <= 0:
        raise OptionError("The model has as many coefficients as rows, so it leaves no variance to test.")
    with model.configure_numerics():
        return run_dispersion_test(model, model.predict_chunks(), level)


def run_dispersion_test(
    model: Model, chunks: ChunkedDataset[PredictionChunk], level: float
) -> DispersionTest:
    """Return the result of `dispersion_test` from predictions of the training rows."""
    df_correction = model.n_obs / model.df_residual  # Fitting shrinks the squared residuals by this much.

    def sum_moments(chunk: PredictionChunk) -> FloatArray:
        response = chunk.response
        squares = response.fill_weights(response.prior_weights) * (response.y - chunk.mu) ** 2
        excess = np.where(chunk.mu > 0, (df_correction * squares - response.y) / chunk.mu, 0.0)
        moments = [[x * excess, x * x, (x * excess) ** 2] for x in (chunk.mu > 0, chunk.mu)]
        return np.asarray(np.array(moments) @ response.fill_weights(response.frequency_weights))

    # Each has an entry for the regression on 1, and for that on mu.
    xy, xx, xxyy = chunks.sum_chunks(sum_moments).T
    # The Poisson gives each excess a variance of 2. The empirical variance guards against outliers.
    statistics = np.nan_to_num(xy / np.sqrt(np.maximum(2 * xx, xxyy - xy**2 / model.n_obs)))
    dispersion = float(1 + xy[0] / xx[0])
    theta = float(xx[1] / xy[1]) if xy[1] > 0 else math.inf
    p_values = 2 * special.ndtr(-np.abs(statistics))
    statistic = float(max(statistics, key=abs))
    p_value = min(1.0, 2 * float(p_values.min()))
    # The better alternative is the one whose regression leaves the smaller sum of squares.
    is_quadratic = statistic > 0 and xy[1] > xy[0] * math.sqrt(xx[1] / xx[0])
    alternative = "negative_binomial" if is_quadratic else "quasipoisson"
    table = pl.DataFrame(
        {
            "family": ["quasipoisson", "negative_binomial"],
            "variance": [f"{format_value(dispersion)} mu", f"mu + mu^2 / {format_value(theta)}"],
            "statistic": statistics,
            "p_value": p_values,
        }
    )
    return DispersionTest(
        "poisson" if p_value >= level else alternative, statistic, p_value, dispersion, theta, table
    )
