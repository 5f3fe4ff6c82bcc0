"""The attributes of a fitted model that need no rows."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy import special

from ratewright.core import criteria
from ratewright.core.arrays import FloatArray
from ratewright.core.display import DisplayFrame
from ratewright.core.errors import NoLikelihoodError, OptionError
from ratewright.core.option_checks import check_fraction
from ratewright.design.sparse_rows import SparseRows
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.model import effects
from ratewright.model.base import BaseModel
from ratewright.optimize.likelihood import Likelihood

# Further digits of the effective degrees of freedom depend on the solver's tolerance.
EDF_DECIMALS = 4


@dataclass(frozen=True, repr=False, eq=False)
class ModelStatistics(BaseModel):
    """The coefficients, relativities and fit statistics of a `Model`."""

    @property
    def formula(self) -> str:
        """The formula, as text."""
        return str(self.spec.formula)

    @property
    def terms(self) -> list[str]:
        """The labels of the terms, without the intercept."""
        return [term.label for term in self.design.terms]

    @property
    def family(self) -> Family:
        """The family, with its theta or power if that was estimated."""
        return self.result.family

    @property
    def link(self) -> Link:
        """The link function."""
        return self.spec.link

    @property
    def warnings(self) -> list[str]:
        """The text of each `FitWarning` of the fit."""
        return list(map(str, self.warning_records))

    @property
    def iterations(self) -> int:
        """The number of solver iterations."""
        return self.result.iterations

    @property
    def n_obs(self) -> int:
        """The rows that carry information, each counted as often as its frequency weight says."""
        return self.fingerprint.row_count

    @property
    def rank(self) -> int:
        """The number of coefficients estimated. Under a penalty, those that are not zero."""
        return int(np.count_nonzero(self.column_edf))

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, which without a penalty are the rank."""
        return round(float(self.column_edf.sum()), EDF_DECIMALS) if self.penalty_result else self.rank

    @property
    def df_residual(self) -> float:
        """The residual degrees of freedom, `n_obs - edf`."""
        return self.n_obs - self.edf

    @property
    def deviance(self) -> float:
        """The weighted sum of the unit deviances, not divided by the dispersion."""
        return self.result.solution.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offsets."""
        return self.result.null_deviance

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self.result.solution.pearson

    @property
    def dispersion(self) -> float:
        """The dispersion that standard errors use: Pearson's, where the family has one to estimate."""
        if not self.family.estimates_dispersion:
            return 1.0
        return self.pearson_chi2 / self.df_residual if self.df_residual > 0 else math.nan

    @property
    def has_likelihood(self) -> bool:
        """Whether there is a likelihood. If not, `loglik` and the criteria raise `NoLikelihoodError`."""
        return self.no_likelihood_reason is None

    @property
    def _likelihood(self) -> Likelihood:
        if isinstance(self.result.likelihood, str):
            raise NoLikelihoodError(self.result.likelihood)
        return self.result.likelihood

    @property
    def loglik(self) -> float:
        """The full log-likelihood, with every constant, at the maximum-likelihood dispersion."""
        return self._likelihood.value

    @property
    def dispersion_ml(self) -> float:
        """The maximum-likelihood dispersion."""
        return self._likelihood.dispersion

    @property
    def parameter_counts(self) -> dict[str, float]:
        """The items of `n_params`. "strengths" counts the penalty strengths chosen from the data."""
        counts = {"coefficients": self.edf}
        if self.penalty_result and self.penalty_result.strength_df:
            counts["strengths"] = self.penalty_result.strength_df
        if self.family.estimates_dispersion:
            counts["dispersion"] = 1
        if (shape := self.family.shape) and shape.estimated:
            counts[shape.name] = 1
        return counts

    @property
    def n_params(self) -> float:
        """The number of estimated parameters, which is the k of the information criteria."""
        return sum(self.parameter_counts.values())

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return criteria.aic(self.loglik, self.n_params)

    @property
    def aicc(self) -> float:
        """The AIC corrected for small samples."""
        return criteria.aicc(self.loglik, self.n_params, self.n_obs)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return criteria.bic(self.loglik, self.n_params, self.n_obs)

    @property
    def shape_interval(self) -> tuple[float, float] | None:
        """A 95% Wald interval for an estimated theta or power. `rw.profile` gives a likelihood interval."""
        return (self.result.shape.lower, self.result.shape.upper) if self.result.shape else None

    @property
    def strengths(self) -> dict[str, float]:
        """The strength of `penalty` and of each term's penalty. That of `fuse` proposed its steps."""
        return dict(self.penalty_result.strengths) if self.penalty_result else {}

    @property
    def path(self) -> pl.DataFrame:
        """The strengths tried, with the score of each. Raises `OptionError` if none was chosen."""
        if not (self.penalty_result and self.penalty_result.path):
            raise OptionError(
                "This model has no path. Fit it with a penalty that has no strength, such as rw.Lasso()."
            )
        return DisplayFrame(self.penalty_result.path)

    @property
    def frontier(self) -> pl.DataFrame:
        """The size, validation deviance and formula of `rw.auto`'s candidates. Else raises `OptionError`."""
        if (frontier := self.result.frontier) is None:
            raise OptionError("Only a model from rw.auto has a frontier.")
        return DisplayFrame(
            {
                "relativities": frontier.relativity_counts,
                "deviance": frontier.deviance,
                "chosen": [index == frontier.chosen_index for index in range(len(frontier.formulas))],
                "formula": frontier.formulas,
            }
        )

    @property
    def error_scale(self) -> float:
        """Internal: the multiplier of standard errors at unit dispersion. It is NaN after a lasso."""
        return math.nan if self.has_selected_coefficients else math.sqrt(self.dispersion)

    def compute_critical_value(self, level: float = 0.95) -> float:
        """Return the two-sided normal quantile, or Student's t if the dispersion is estimated (internal)."""
        check_fraction("level", level)
        probability = (1 + level) / 2
        if self.family.estimates_dispersion:
            return float(special.stdtrit(self.df_residual, probability))
        return float(special.ndtri(probability))

    @property
    def coefficients(self) -> pl.DataFrame:
        """Estimates, tests and 95% intervals. An aliased column is null; a separated one is infinite."""
        covariance = self.estimates.covariance
        with np.errstate(all="ignore"):
            estimate = self.estimates.compute_linear_predictor(np.array, strict=False)
            error = np.sqrt(covariance.compute_variances()) * self.error_scale
            if not self.penalty_result:  # A column with no information is undetermined, not zero.
                estimate[np.isfinite(estimate) & (error == 0) & covariance.find_fixed_coefficients()] = np.nan
            estimate[list(self.estimates.aliased)] = np.nan
            error[~np.isfinite(estimate)] = np.nan
            statistic = estimate / error
        if self.penalty_result:
            statistic[np.isin(self.design.column_terms, self.penalty_result.penalized_terms)] = np.nan
        cdf = partial(special.stdtr, self.df_residual) if self.family.estimates_dispersion else special.ndtr
        half_width = self.compute_critical_value() * error
        columns = {
            "estimate": estimate,
            "std_error": error,
            "statistic": statistic,
            "p_value": 2 * cdf(-np.abs(statistic)),
            "lower": estimate - half_width,
            "upper": estimate + half_width,
        }
        return DisplayFrame(
            [
                pl.Series("term", self.design.column_terms, pl.String),
                pl.Series("name", self.design.column_names, pl.String),
                *(
                    pl.Series(name, values, nan_to_null=bool(np.isnan(values).any()))
                    for name, values in columns.items()
                ),
            ]
        )

    def relativities(self, level: float = 0.95) -> pl.DataFrame:
        """Tabulate every level of every term.

        A slope is shown per unit, and a curve at round values relative to its median.

        Parameters
        ----------
        level : float
            The confidence level of the intervals, between 0 and 1.

        Returns
        -------
        polars.DataFrame
            The columns `term`, `level`, `base`, `exposure`, `relativity`, `lower` and `upper`, then
            `estimate` and `std_error` on the link scale. Under a link whose effects are not ratios there is
            no `relativity`, and the interval is of `estimate`.

        Raises
        ------
        DataError
            If an interaction has too many cells to tabulate.
        """
        if isinstance(level, str):
            raise OptionError(f"level is the confidence. For one term, add .filter(term={level!r}).")
        with np.errstate(all="ignore"):
            tables = [
                effects.build_term_table(self.design, self.estimates, term) for term in self.design.terms
            ]
        table = pl.concat(
            [effects.EMPTY_TABLE, *tables, *map(effects.build_fixed_table, self.design.fixed_factors)]
        )
        estimate = pl.col("estimate")
        error = (pl.col("std_error") * self.error_scale).fill_nan(None)
        half_width = self.compute_critical_value(level) * error
        columns = {"lower": estimate - half_width, "upper": estimate + half_width}
        if self.link.ratio_name:
            columns = {name: column.exp() for name, column in ({"relativity": estimate} | columns).items()}
        return DisplayFrame(
            table.select("term", "level", "base", "exposure", **columns, estimate=estimate, std_error=error)
        )

    def estimate_combinations(self, rows: SparseRows) -> tuple[FloatArray, FloatArray]:
        """Return the link-scale value, NaN if undetermined, and standard error of design rows (internal)."""
        with np.errstate(all="ignore"):
            estimate, error = effects.estimate_rows(self.estimates, rows)
        return estimate, error * self.error_scale
