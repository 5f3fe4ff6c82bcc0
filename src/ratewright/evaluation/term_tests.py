"""Tests of whole terms."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl
from scipy import special

from ratewright.core.display import Displayable, DisplayBlock, DisplayFrame
from ratewright.core.errors import IncomparableModelsError, OptionError
from ratewright.core.progress import track_progress
from ratewright.evaluation.comparability import check_same_observations, explain_non_nesting, name_models
from ratewright.evaluation.nested_tests import run_nested_test
from ratewright.evaluation.term_scope import Scope, TermScope
from ratewright.formula.terms import format_term_label
from ratewright.model.model import Model

_NUMERIC_COLUMNS = ["df", "deviance", "df_residual", "deviance_change", "aic", "statistic", "p_value"]
_SCHEMA = {"term": pl.String, **dict.fromkeys(_NUMERIC_COLUMNS, pl.Float64), "test": pl.String}


@dataclass(frozen=True, repr=False)
class DevianceTest(Displayable):
    """The result of `rw.deviance_test`.

    Attributes
    ----------
    statistic : float
        The drop in deviance, divided by the dispersion.
    df : float
        The number of extra parameters.
    p_value : float
        From the chi-squared distribution.
    above_twice_df : bool
        Whether `statistic` exceeds twice `df`, so that AIC prefers the larger model.
    """

    statistic: float
    df: float
    p_value: float
    above_twice_df: bool

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the test in a sentence, for display."""
        verdict = "above" if self.above_twice_df else "not above"
        level = special.chdtrc(self.df, 2 * self.df)
        return [
            f"The deviance drops by {self.statistic:.4g} on {self.df:g} df: p = {self.p_value:.3g}. That is "
            f"{verdict} twice the degrees of freedom, which is AIC's rule and here a test at the "
            f"{level:.1%} level."
        ]


def deviance_test(smaller: float, larger: float, df: float, dispersion: float = 1.0) -> DevianceTest:
    """Test nested models from their deviances, such as those of another program.

    Parameters
    ----------
    smaller, larger : float
        The deviances of the model with fewer parameters, and of the one with more.
    df : float
        The number of extra parameters.
    dispersion : float, default 1.0
        The known dispersion, which divides the drop in deviance.

    Returns
    -------
    DevianceTest
        The chi-squared test, and AIC's verdict.

    Raises
    ------
    OptionError
        Unless smaller >= larger >= 0, and `df` and `dispersion` are positive.

    Examples
    --------
    >>> test = rw.deviance_test(61.64, 60.40, 1)
    >>> round(test.p_value, 3), test.above_twice_df
    (0.265, False)
    """
    if not smaller >= larger >= 0:
        raise OptionError(
            f"The smaller model's deviance ({smaller}) cannot be below the larger's ({larger}), nor either "
            "negative. Give the model with fewer parameters first, and check that the two are nested."
        )
    if not (df > 0 and dispersion > 0):
        raise OptionError("df, the number of extra parameters, and dispersion must be positive.")
    drop = (smaller - larger) / dispersion
    return DevianceTest(drop, df, float(special.chdtrc(df, drop)), drop > 2 * df)


def drop1(model: Model) -> pl.DataFrame:
    """Test each term that can be dropped, with the deviance and AIC of the model without it.

    Parameters
    ----------
    model : Model
        A model with its training rows and no `penalty`. A term inside an interaction cannot be dropped.

    Returns
    -------
    polars.DataFrame
        A row for the model itself, "<none>", and for each `term`, with the columns of `rw.anova`.

    Raises
    ------
    OptionError
        If `model` is not a model, or has a `penalty`.
    DataError
        If the model has no rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + colour", rw.datasets.motor(5_000), family="poisson")
    >>> rw.drop1(model)["term"].to_list()
    ['<none>', 'area', 'colour']
    """
    return _test_single_terms(TermScope.from_model(model), "backward", "Dropping terms")


def add1(model: Model, scope: Scope) -> pl.DataFrame:
    """Test each term that can be added, with the deviance and AIC of the model with it.

    Parameters
    ----------
    model : Model
        A model with its training rows and no `penalty`.
    scope : str or list of str
        The terms to try, in which a dot is the model's terms. An interaction needs its margins first.

    Returns
    -------
    polars.DataFrame
        A row for the model itself, "<none>", and for each `term`, with the columns of `rw.anova`.

    Raises
    ------
    OptionError
        If `model` is not a model or has a `penalty`, or `scope` adds an offset.
    DataError
        If the model has no rows.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + fuel", rw.datasets.motor(5_000), family="poisson")
    >>> rw.add1(model, ".^2 + age")["term"].to_list()
    ['<none>', 'age', 'area:fuel']
    """
    return _test_single_terms(TermScope.from_model(model, scope), "forward", "Adding terms")


def anova(*models: Model) -> pl.DataFrame:
    """Test one model's terms as they enter in order, or each of several nested models against the previous.

    Parameters
    ----------
    *models : Model
        One model with its training rows, or several nested models of the same observations, in any order.

    Returns
    -------
    polars.DataFrame
        For each `term` or model: its `df`, `deviance`, `df_residual`, `deviance_change` and `aic`, and the
        `statistic` and `p_value` of its `test`. That is "chi2" where the dispersion is known, "F" where it is
        estimated, "variance" for a credibility term, and null where no test is valid.

    Raises
    ------
    IncomparableModelsError
        If the models describe different observations, or are not nested.
    OptionError
        If a single model has a `penalty`.

    Examples
    --------
    >>> model = rw.glm("claims ~ area + age", rw.datasets.motor(5_000), family="poisson")
    >>> rw.anova(model)["df"].to_list()
    [None, 5, 1]
    >>> rw.anova(model.update("~ . - area"), model)["df"].to_list()
    [None, 5]
    """
    check_same_observations(name_models(models))
    scope = TermScope.from_model(models[0]) if len(models) == 1 else None
    if scope:
        terms = models[0].parsed_formula.terms
        chain = list(models)
        with track_progress("Sequential tests") as report:
            for count in reversed(range(len(terms))):
                report(format_term_label(terms[count]))
                chain.insert(0, scope.fit(terms[:count], chain[0]))
        names = ["<null>", *map(format_term_label, terms)]
    else:
        is_penalized = any(model.penalty_result for model in models)  # A further term can then lower the edf.
        chain = sorted(models, key=lambda model: model.design.column_count if is_penalized else model.edf)
        for small, large in pairwise(chain):
            if cause := explain_non_nesting(small, large):
                raise IncomparableModelsError(
                    f"{small.formula!r} is not nested in {large.formula!r}: {cause}. Use "
                    "rw.compare, which needs no nesting."
                )
        names = [model.parsed_formula.right_side for model in chain]
    tests = [{}, *(run_nested_test(small, large, chain[-1]) for small, large in pairwise(chain))]
    return _build_table(
        [_build_row(name, model, scope) | test for name, model, test in zip(names, chain, tests, strict=True)]
    )


def _test_single_terms(scope: TermScope, direction: str, title: str) -> pl.DataFrame:
    """Return the table of `drop1` or `add1`."""
    rows = [_build_row("<none>", scope.start, scope)]
    with track_progress(title) as report:
        for sign, term in scope.list_moves(scope.start, direction):
            report(label := format_term_label(term))
            model = scope.toggle_term(scope.start, term)
            small, large = (model, scope.start) if sign == "-" else (scope.start, model)
            test = {} if sign == "-" and _is_recoded(small, large) else run_nested_test(small, large, large)
            rows.append(_build_row(label, model, scope) | test)
    return _build_table(rows)


def _is_recoded(small: Model, large: Model) -> bool:
    """Return whether an interaction without its margins is wider in `small`, which may not be nested."""
    small_counts, large_counts = (
        {frozenset(term.variables): len(design.term_slices[term.label]) for term in design.terms}
        for design in (small.design, large.design)
    )
    return any(len(term) > 1 and count > large_counts[term] for term, count in small_counts.items())


def _build_row(name: str, model: Model, scope: TermScope | None) -> dict[str, Any]:
    """Return a model's own columns. Its AIC holds no strength, so that it equals that of `step`."""
    aic = (scope.reestimate_strengths(model) if scope else model).aic if model.has_likelihood else None
    return {"term": name, "deviance": model.deviance, "df_residual": model.df_residual, "aic": aic}


def _build_table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    table = pl.DataFrame(rows, schema=_SCHEMA)
    has_integer_df = all(float(row["df_residual"]).is_integer() for row in rows)
    return DisplayFrame(table.cast({"df": pl.Int64, "df_residual": pl.Int64}) if has_integer_df else table)
