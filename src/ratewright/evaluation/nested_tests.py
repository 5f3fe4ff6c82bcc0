"""The test of a model against a larger one that contains it."""

from typing import Any

import numpy as np
from scipy import special

from ratewright.model.model import Model

# A smaller difference in effective degrees of freedom is rounding error.
EDF_TOLERANCE = 1e-3


def run_nested_test(
    small: Model, large: Model, scale_model: Model, is_scaled: bool = False
) -> dict[str, Any]:
    """Return `df` and `deviance_change` and, where a test is valid, its `statistic`, `p_value` and `test`.

    The test is F, with the Pearson dispersion of `scale_model`, if that is estimated or `is_scaled`.
    Otherwise it is chi-squared. A credibility term gets a test of its variance.
    """
    df = large.edf - small.edf
    change = small.deviance - large.deviance
    if large.shape_interval:  # The models differ in theta or power, so only their likelihoods share a scale.
        change = 2 * (large.loglik - small.loglik) * scale_model.dispersion_ml
    if large.penalty_result:  # Penalized terms absorb some of a dropped one, which is no part of its test.
        shared = _get_penalized_terms(small) & _get_penalized_terms(large)
        df = round(_sum_edf_excluding(large, shared) - _sum_edf_excluding(small, shared), 4)
    row = {"df": df, "deviance_change": change}
    is_scaled = is_scaled or scale_model.family.estimates_dispersion
    lacks_dispersion = is_scaled and not (scale_model.df_residual > 0 and scale_model.pearson_chi2 > 0)
    small_terms, large_terms = map(_get_credibility_terms, (small, large))
    # A credibility term with two strengths can stand in for the term under test.
    strengths_differ = any(
        small.strengths[term] != large.strengths[term] for term in small_terms.keys() & large_terms
    )
    if df < EDF_TOLERANCE or lacks_dispersion or strengths_differ:
        return row
    dispersion = scale_model.pearson_chi2 / scale_model.df_residual if is_scaled else 1.0
    if added := [label for label, variables in large_terms.items() if variables not in small_terms.values()]:
        is_only_change = abs(large.column_edf[large.design.term_slices[added[0]]].sum() - df) < EDF_TOLERANCE
        return row | (_test_variance_component(large, added[0], change, dispersion) if is_only_change else {})
    df = max(df, 1)  # On a small fraction of a degree of freedom, any change at all would be significant.
    if not is_scaled:
        return row | {"statistic": change, "p_value": special.chdtrc(df, max(change, 0)), "test": "chi2"}
    ratio = max(change, 0) / df / dispersion
    return row | {
        "statistic": ratio,
        "p_value": special.fdtrc(df, scale_model.df_residual, ratio),
        "test": "F",
    }


def _get_credibility_terms(model: Model) -> dict[str, frozenset[str]]:
    """Return the variables of each credibility term, by its label."""
    factors = {factor.label for factor in model.design.factors if factor.allows_unseen_levels}
    return {
        term.label: frozenset(term.variables)
        for term in model.design.terms
        if factors.intersection(term.variables)
    }


def _test_variance_component(model: Model, term: str, change: float, dispersion: float) -> dict[str, Any]:
    """Test a credibility term's variance by the marginal likelihood ratio, in Laplace's approximation.

    Zero is on the boundary, so the p-value is half that of chi-squared on 1 df (Self and Liang, 1987).
    """
    assert model.penalty_result
    precision = model.penalty_result.strengths[term] * model.penalty_result.total_weight
    beta = model.estimates.beta[model.design.term_slices[term]]
    covariance = model.estimates.covariance.compute_submatrix(model.design.term_slices[term])
    ratio = (change - precision * beta @ beta) / dispersion + np.linalg.slogdet(precision * covariance)[1]
    return {"statistic": ratio, "p_value": special.chdtrc(1, max(ratio, 0)) / 2, "test": "variance"}


def _get_penalized_terms(model: Model) -> set[frozenset[str]]:
    labels = model.penalty_result.penalized_terms if model.penalty_result else ()
    return {frozenset(term.variables) for term in model.design.terms if term.label in labels}


def _sum_edf_excluding(model: Model, terms: set[frozenset[str]]) -> float:
    others = (term for term in model.design.all_terms if frozenset(term.variables) not in terms)
    return float(sum(model.column_edf[model.design.term_slices[term.label]].sum() for term in others))
